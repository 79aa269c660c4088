"""What a team declares about other systems: connections, which plans call, and hooks, which call us. Pure."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, StringConstraints, ValidationInfo, field_validator, model_validator

from loopplan.base.shapes import Name, StrictModel, is_stored
from loopplan.language.delays import Duration
from loopplan.language.http_parts import HEADER_NAME_PATTERN, RESERVED_HEADERS
from loopplan.language.times import parse_duration
from loopplan.model import event_values
from loopplan.model.channels import Url, check_signing_secret
from loopplan.model.directory import Label, Listed
from loopplan.model.secrets import Secret


class BasicAuth(StrictModel):
    username: Annotated[str, StringConstraints(max_length=1024)]
    password: Secret = Field(repr=False)

    @field_validator("username")
    @classmethod
    def _has_no_colon(cls, username: str) -> str:
        if ":" in username:
            raise ValueError("HTTP Basic cannot carry a user name with a colon in it")
        return username


class HeaderAuth(StrictModel):
    name: Annotated[str, StringConstraints(pattern=HEADER_NAME_PATTERN, max_length=128)]
    value: Secret = Field(repr=False)

    @field_validator("name")
    @classmethod
    def _is_not_reserved(cls, name: str) -> str:
        if name.lower() in RESERVED_HEADERS:
            raise ValueError("loopplan sets this header itself")
        return name


class OAuth2(StrictModel):
    """The client credentials grant."""

    token_url: Url
    client_id: Label
    client_secret: Secret = Field(repr=False)
    scopes: Annotated[list[Label], Field(max_length=100)] = []


class Auth(StrictModel):
    bearer: Secret | None = Field(None, repr=False)
    basic: BasicAuth | None = None
    header: HeaderAuth | None = None
    oauth2: OAuth2 | None = Field(None, alias="oauth2")

    @model_validator(mode="after")
    def _is_one_of_four(self) -> Self:
        if sum(way is not None for way in dict(self).values()) != 1:
            raise ValueError("give exactly one of bearer, basic, header and oauth2")
        return self

    @property
    def scheme(self) -> str:
        return next(name for name, way in self if way is not None)


def _has_no_query(url: str) -> str:
    if "?" in url or "#" in url:
        raise ValueError("a base URL has no query or fragment; a step gives those")
    return url


def _is_a_usable_timeout(text: str) -> str:
    if not 0 < parse_duration(text).total_seconds() <= 600:
        raise ValueError("expected more than no time, and at most PT10M")
    return text


class Connection(Listed):
    secret_paths = ("auth.bearer", "auth.basic.password", "auth.header.value", "auth.oauth2.clientSecret")

    kind: Literal["Connection"] = "Connection"
    base_url: Annotated[Url, AfterValidator(_has_no_query)]
    auth: Auth | None = None
    idempotent: bool = False
    """Whether the service honours Idempotency-Key."""
    max_concurrency: Annotated[int, Field(ge=1, le=1000)] | None = None
    plans: Annotated[list[Name], Field(max_length=1000)] | None = None
    timeout: Annotated[Duration, AfterValidator(_is_a_usable_timeout)] = "PT30S"


class Hook(Listed):
    secret_paths = ("secret",)

    kind: Literal["Hook"] = "Hook"
    verify: Literal["github", "stripe", "standard", "bearer"]
    secret: Secret = Field(repr=False)
    when: Annotated[str, AfterValidator(event_values.check_hook_test)] | None = None
    path: Annotated[str, AfterValidator(event_values.check_hook_path)]

    @field_validator("secret")
    @classmethod
    def _suits_the_scheme(cls, secret: str, info: ValidationInfo) -> str:
        is_signing_key = info.data.get("verify") == "standard" and not is_stored(info)
        return check_signing_secret(secret) if is_signing_key else secret

    @property
    def pattern(self) -> str:
        """Matches the paths that the hook writes, and all below them."""
        return f"{event_values.hook_pattern(self.path)}/**"
