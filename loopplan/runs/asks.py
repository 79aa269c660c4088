"""What a step asks of the world, with all of its node's values filled in. Pure."""

from typing import Annotated, Any, Literal

from pydantic import Field

from loopplan.language.fields import Fields
from loopplan.shapes import JsonObject, Model


class ApprovalAsk(Model):
    kind: Literal["approval"] = "approval"
    assignee: str
    text: str
    exclude: list[str]


class Post(Model):
    scope: str
    text: str
    mentions: list[str]


class MessageAsk(Post):
    kind: Literal["message"] = "message"


class CallbackAsk(Post):
    kind: Literal["callback"] = "callback"
    responder: str
    work_scope: str
    related_scopes: list[str]
    output: Fields


class TimerAsk(Model):
    kind: Literal["timer"] = "timer"
    until: str
    timeout: str | None


class PlanAsk(Model):
    kind: Literal["call_plan"] = "call_plan"
    plan: str
    version: int
    input: JsonObject


class AgentAsk(Model):
    kind: Literal["run_agent"] = "run_agent"
    agent: str
    task_id: str | None
    output: Fields | None


class ModelAsk(Model):
    kind: Literal["call_model"] = "call_model"
    prompt: str
    model: str | None
    output: Fields | None


class WriteAsk(Model):
    kind: Literal["write_state"] = "write_state"
    path: str
    value: Any


class ReadAsk(Model):
    kind: Literal["read_state"] = "read_state"
    path: str
    output: Fields


TaskAsk = AgentAsk | ModelAsk | WriteAsk | ReadAsk
"""Each of these is carried out by the activity that is named like its kind."""

Ask = Annotated[ApprovalAsk | MessageAsk | CallbackAsk | TimerAsk | PlanAsk | TaskAsk, Field(discriminator="kind")]
