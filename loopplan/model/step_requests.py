"""What a step requests from outside the kernel, with all of its node's values filled in. Pure."""

import operator
from functools import reduce
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field

from loopplan.base.shapes import JsonObject, Model
from loopplan.language.fields import Fields
from loopplan.language.steps.base import EffectRequest
from loopplan.language.steps.registry import EFFECT_TYPES


class ApprovalRequest(Model):
    kind: Literal["approval"] = "approval"
    assignee: str
    text: str
    exclude: list[str]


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
    until: str
    timeout: str | None


class ChildRunRequest(Model):
    kind: Literal["call_plan"] = "call_plan"
    plan: str
    version: int
    input: JsonObject


EngineRequest = ApprovalRequest | MessageRequest | CallbackRequest | NoticeRequest | TimerRequest | ChildRunRequest
"""The requests that the engine serves itself. Any other is an `EffectRequest`, which its type of node defines."""

if TYPE_CHECKING:
    StepRequest = EngineRequest | EffectRequest
else:
    _EVERY_REQUEST = reduce(operator.or_, (node.request for node in EFFECT_TYPES.values()), EngineRequest)
    StepRequest = Annotated[_EVERY_REQUEST, Field(discriminator="kind")]

StoredRequest = Annotated[StepRequest, Field(alias="ask")]
"""As a field of a step. Records and histories have it under this key."""
