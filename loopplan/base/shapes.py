"""The base models, and the few shapes that every subject uses."""

from collections.abc import Mapping
from typing import Annotated, Any, Generic, Literal, Self, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, StringConstraints, ValidationInfo
from pydantic.alias_generators import to_camel

from loopplan.base.errors import ApiError

T = TypeVar("T")

JsonObject = dict[str, Any]

NAME_PATTERN = r"^\w[\w.@+-]*$"
NAME_OR_ALL_PATTERN = r"^(\*|\w[\w.@+-]*)$"
ID_PATTERN = r"^[A-Za-z_][A-Za-z0-9_-]*$"
FIELD_NAME_PATTERN = r"^\w[\w-]*$"
CODE_PATTERN = r"^\w[\w.-]*$"
_PATTERNS_IN_WORDS = {
    NAME_PATTERN: "a name is letters, digits and `_ . @ + -`, with no spaces",
    NAME_OR_ALL_PATTERN: "expected `*`, or a name, which is letters, digits and `_ . @ + -`, with no spaces",
    ID_PATTERN: "an id is ASCII letters, digits, `_` and `-`, and starts with a letter or `_`",
    FIELD_NAME_PATTERN: "a field's name is letters, digits, `_` and `-`, with no spaces or dots",
    CODE_PATTERN: "a code is letters, digits and `_ . -`, with no spaces",
    r"^[A-Za-z_][A-Za-z0-9_]*$": "expected ASCII letters, digits and `_`, and no digit at the start",
    r"\S": "it cannot be blank",
    r"^[\w-]+$": "expected letters, digits, `_` and `-` only",
    r"^[^\x00-\x1f\x7f]+$": "expected one line of text, which cannot be empty",
    r"^[A-Za-z0-9_!#$%&'*+.^`|~-]+$": "expected the name of a header, with no spaces or colons",
    r"^[!-~]+$": "expected printable ASCII characters, with no spaces",
}
_STORED = "stored"
FIRST_ADMIN = "admin"
"""The member that every tenant is made with."""

Name = Annotated[str, StringConstraints(pattern=NAME_PATTERN, max_length=128)]
"""What a tenant, member, agent, scope, skill, trigger or plan is called. Any script will do."""

Key = Annotated[str, StringConstraints(min_length=1, max_length=256)]
"""An idempotency key or a business key."""


class Model(BaseModel):
    """Something we wrote: a record, a message or a response. Its JSON keys are camelCase."""

    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True, serialize_by_alias=True, frozen=True)

    @classmethod
    def from_stored(cls, text: str | bytes) -> Self:
        """Read what this or another release has stored. Keys that this release does not know are ignored."""
        return cls.model_validate_json(text, extra="ignore", context=_STORED)


class StrictModel(Model):
    """Something a user wrote. Nothing is coerced, and an unknown key is an error."""

    model_config = ConfigDict(extra="forbid", strict=True)


class Actor(StrictModel):
    """Who did something. A run, a trigger or a hook acts when it writes state or starts a run."""

    type: Literal["member", "agent", "run", "trigger", "hook", "system"]
    id: str

    def __str__(self) -> str:
        return f"{self.type}:{self.id}"


def actors_named(name: str) -> list[str]:
    """Every actor who could have this id, as text. A filter names people and agents by their ids alone."""
    return [f"{kind}:{name}" for kind in get_args(Actor.model_fields["type"].annotation)]


class Failure(Model):
    code: str
    message: str = ""

    @classmethod
    def of(cls, refusal: ApiError) -> Self:
        return cls(code=refusal.code, message=refusal.message)


class Page(Model, Generic[T]):
    items: list[T]
    next: str | None = None


def is_stored(info: ValidationInfo | None) -> bool:
    """Whether a validator is reading stored data. If so, it skips any check that may have become stricter since."""
    return info is not None and info.context == _STORED


def describe_problem(problem: Mapping[str, Any]) -> str:
    """pydantic's message for one problem, but with words where it would quote a regular expression."""
    if problem["type"] == "string_pattern_mismatch":
        return _PATTERNS_IN_WORDS.get(problem["ctx"]["pattern"], "it has a character that is not allowed here")
    return str(problem["msg"])
