"""What a step asks of the world, with all of its node's values filled in. Pure."""

from typing import Annotated, Any, Literal

from pydantic import Field

from loopplan.base.shapes import JsonObject, Model
from loopplan.language.fields import Fields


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


class TimerRequest(Model):
    kind: Literal["timer"] = "timer"
    until: str
    timeout: str | None


class ChildRunRequest(Model):
    kind: Literal["call_plan"] = "call_plan"
    plan: str
    version: int
    input: JsonObject


class AgentRequest(Model):
    kind: Literal["run_agent"] = "run_agent"
    agent: str
    task_id: str | None
    output: Fields | None


class ModelRequest(Model):
    kind: Literal["call_model"] = "call_model"
    prompt: str
    model: str | None
    output: Fields | None


class StateWriteRequest(Model):
    kind: Literal["write_state"] = "write_state"
    path: str
    value: Any


class StateReadRequest(Model):
    kind: Literal["read_state"] = "read_state"
    path: str
    output: Fields


TaskRequest = AgentRequest | ModelRequest | StateWriteRequest | StateReadRequest
"""Each of these is carried out by the activity that is named like its kind."""

StepRequest = Annotated[
    ApprovalRequest | MessageRequest | CallbackRequest | TimerRequest | ChildRunRequest | TaskRequest,
    Field(discriminator="kind"),
]
