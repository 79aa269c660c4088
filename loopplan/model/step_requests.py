"""What a step requests from outside the kernel, with all of its node's values filled in. Pure."""

import operator
from functools import reduce
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field

from loopplan.base import jsontext
from loopplan.base.shapes import JsonObject, Model
from loopplan.language.delays import BusinessDays
from loopplan.language.fields import Fields
from loopplan.language.steps.base import EffectRequest
from loopplan.language.steps.registry import EFFECT_TYPES


def _left_out(value: object) -> bool:
    """The kernel counts a request's size as work, so keys that a run does not use must not change how it replays."""
    return not value


_LeftOutIfEmpty = Field(exclude_if=_left_out)


class ApprovalRequest(Model):
    kind: Literal["approval"] = "approval"
    assignee: str = ""
    text: str
    exclude: list[str]
    manager_of: Annotated[str | None, _LeftOutIfEmpty] = None
    scope_of_candidates: Annotated[str | None, _LeftOutIfEmpty] = None
    candidates: Annotated[list[str], _LeftOutIfEmpty] = []
    quorum: Annotated[int, _LeftOutIfEmpty] = 0
    """How many must approve, if it is put to a group of candidates."""
    allow_starter: Annotated[bool, _LeftOutIfEmpty] = False
    form: Annotated[Fields, _LeftOutIfEmpty] = {}
    initial: Annotated[JsonObject, _LeftOutIfEmpty] = {}
    outcomes: Annotated[list[str], _LeftOutIfEmpty] = []
    escalate_to: Annotated[str | None, _LeftOutIfEmpty] = None
    escalates_to_manager: Annotated[bool, _LeftOutIfEmpty] = False

    @property
    def is_for_a_group(self) -> bool:
        return self.quorum > 0


class Post(Model):
    scope: str
    text: str
    mentions: list[str]


class MessageRequest(Post):
    kind: Literal["message"] = "message"


class CallbackRequest(Post):
    kind: Literal["callback"] = "callback"
    responder: str
    work_scope: str
    related_scopes: list[str]
    output: Fields


class NoticeRequest(Model):
    kind: Literal["notice"] = "notice"
    to: list[str]
    text: str


class TimerRequest(Model):
    kind: Literal["timer"] = "timer"
    until: str | BusinessDays
    timeout: str | BusinessDays | None


class ChildRunRequest(Model):
    kind: Literal["call_plan"] = "call_plan"
    plan: str
    version: int
    input: JsonObject


class UndoChildRequest(Model):
    """Have a child run undo its own steps, and wait until it has."""

    kind: Literal["undo_plan"] = "undo_plan"
    run_id: str


class NoRequest(Model):
    """In the record of a step that failed or timed out without having asked for anything."""

    kind: Literal["none"] = "none"


EngineRequest = (
    ApprovalRequest
    | MessageRequest
    | CallbackRequest
    | NoticeRequest
    | TimerRequest
    | ChildRunRequest
    | UndoChildRequest
    | NoRequest
)
"""The requests that the engine serves itself. Any other is an `EffectRequest`, which its type of node defines."""

if TYPE_CHECKING:
    StepRequest = EngineRequest | EffectRequest
else:
    _EVERY_REQUEST = reduce(operator.or_, (node.request for node in EFFECT_TYPES.values()), EngineRequest)
    StepRequest = Annotated[_EVERY_REQUEST, Field(discriminator="kind")]

StoredRequest = Annotated[StepRequest, Field(alias="ask")]
"""As a field of a step. Records and histories have it under this key."""


def request_digest(request: StepRequest, step_input: JsonObject) -> str:
    """Equal for two steps that ask the same of the outside world, so that one's result can stand for the other."""
    left_out = (
        request.keys_not_sent() if isinstance(request, EffectRequest) else {"escalate_to", "escalates_to_manager"}
    )
    return jsontext.digest([request.model_dump(mode="json", exclude=left_out), step_input])
