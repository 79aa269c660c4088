"""Who is calling, and what their role lets them do."""

from dataclasses import dataclass
from typing import Literal

from loopplan.base.errors import forbidden
from loopplan.base.shapes import Actor, Model

Role = Literal["admin", "member", "agent", "guest"]


class Credential(Model):
    """How a caller proved who they are. The audit trail keeps it, so that a key made for someone else shows."""

    type: Literal["key", "invitation", "oidc", "token"]
    id: str | None = None
    issued_by: Actor | None = None


@dataclass(frozen=True, slots=True)
class Caller:
    tenant: str
    actor: Actor
    role: Role
    credential: Credential | None = None

    def require(self, *roles: Role) -> None:
        """Let the named roles pass. An admin always does."""
        if self.role != "admin" and self.role not in roles:
            needed = " or ".join(dict.fromkeys((*roles, "admin")))
            raise forbidden(f'the role "{self.role}" may not do this; it needs the role {needed}')


class Account(Model):
    """A person, as the operator's OIDC provider vouches for them."""

    issuer: str
    subject: str
    email: str | None = None
    """Only an address that the provider has verified."""
