"""Members and scopes, and what every document in the directory has."""

from datetime import datetime
from typing import Annotated, ClassVar, Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import AfterValidator, AwareDatetime, Field, StringConstraints

from loopplan.base import clock
from loopplan.base.shapes import JsonObject, Name, StrictModel
from loopplan.model.channels import Channel, public_part
from loopplan.model.secrets import secrets_in

Label = Annotated[str, StringConstraints(min_length=1, max_length=256)]
_CHANNEL_SECRETS = ("channels.*.secret", "channels.*.webhook")


def _timezone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError("expected the name of a time zone, such as UTC or Asia/Shanghai") from None
    return name


Timezone = Annotated[Label, AfterValidator(_timezone)]


def _email_address(text: str) -> str:
    mailbox, _, domain = text.rpartition("@")
    if not (mailbox and domain and text.isprintable()) or " " in text:
        raise ValueError("expected an e-mail address, such as ana@example.com")
    return text


Email = Annotated[str, StringConstraints(max_length=254), AfterValidator(_email_address)]


def email_key(address: str) -> str:
    """What addresses are compared by. Only ASCII loses its case: `str.lower` would turn the Kelvin sign into a k."""
    return address.encode().lower().decode()


class Listed(StrictModel):
    """A document in a tenant's directory. Over REST, its id comes from the URL."""

    secret_paths: ClassVar[tuple[str, ...]] = ()
    """Its fields that are encrypted when stored, never shown, and filled from the environment by `apply`."""

    kind: str
    id: Name = ""

    @classmethod
    def kind_name(cls) -> str:
        return str(cls.model_fields["kind"].default)

    def names(self) -> list[str]:
        """What a plan may call it."""
        return [self.id]

    def shown(self) -> JsonObject:
        """The document as the API gives it back, without its secrets."""
        document = self.model_dump(mode="json", exclude_none=True)
        for holder, key, _ in secrets_in(document, self.secret_paths):
            if key == "webhook":
                holder[key] = f"{public_part(holder[key]).split()[1]}/…"
            else:
                del holder[key]
        return document


class Away(StrictModel):
    """Until this time, the delegate may decide the member's approvals, in the delegate's own name."""

    until: Annotated[AwareDatetime, Field(strict=False)]
    delegate: Name


class Member(Listed):
    secret_paths = _CHANNEL_SECRETS

    kind: Literal["Member"] = "Member"
    name: Label | None = None
    email: Email | None = None
    aliases: Annotated[list[Label], Field(max_length=100)] = []
    on_duty: bool = True
    role: Literal["member", "admin", "guest"] = "member"
    manager: Name | None = None
    away: Away | None = None
    channels: Annotated[list[Channel], Field(max_length=10)] = []

    def delegate_at(self, moment: datetime) -> str | None:
        return self.away.delegate if self.away and moment < self.away.until else None

    def names(self) -> list[str]:
        return [self.id, *self.aliases]

    def shown(self) -> JsonObject:
        document = super().shown()
        if not self.delegate_at(clock.now()):
            document.pop("away", None)
        return document


class FormerMember(Listed):
    """What is kept of a member who has been removed, so that old records can show their name."""

    kind: Literal["FormerMember"] = "FormerMember"
    name: Label | None = None

    def names(self) -> list[str]:
        return []


class Scope(Listed):
    """A place where messages are posted."""

    secret_paths = _CHANNEL_SECRETS

    kind: Literal["Scope"] = "Scope"
    name: Label | None = None
    members: Annotated[list[Name], Field(fail_fast=True)] = []
    agents: Annotated[list[Name], Field(fail_fast=True)] = []
    channels: Annotated[list[Channel], Field(max_length=10)] = []
