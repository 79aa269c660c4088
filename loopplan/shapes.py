"""The base models, and the few shapes that every subject uses."""

from typing import Annotated, Any, Generic, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, StringConstraints
from pydantic.alias_generators import to_camel

from loopplan.errors import Refused

T = TypeVar("T")

JsonObject = dict[str, Any]

NAME_PATTERN = r"^\w[\w.@+-]*$"
Name = Annotated[str, StringConstraints(pattern=NAME_PATTERN, max_length=128)]
"""What a tenant, member, agent, scope, skill, trigger or plan is called. Any script will do."""

Key = Annotated[str, StringConstraints(min_length=1, max_length=256)]
"""An idempotency key or a business key."""


class Model(BaseModel):
    """Something we wrote: a record, a message or a response. Its JSON keys are camelCase."""

    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True, serialize_by_alias=True, frozen=True)


class Written(Model):
    """Something a user wrote. Nothing is coerced, and an unknown key is an error."""

    model_config = ConfigDict(extra="forbid", strict=True)


class Actor(Written):
    """Who did something. A run or a trigger acts when it writes state or starts a run."""

    type: Literal["member", "agent", "run", "trigger", "system"]
    id: str

    def __str__(self) -> str:
        return f"{self.type}:{self.id}"


class Failure(Model):
    code: str
    message: str = ""

    @classmethod
    def of(cls, refusal: Refused) -> Self:
        return cls(code=refusal.code, message=refusal.message)


class Page(Model, Generic[T]):
    items: list[T]
    next: str | None = None
