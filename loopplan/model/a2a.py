"""A2A's messages and tasks, as the rest of the code sees them. Pure."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import Field

from loopplan.base.shapes import Failure, JsonObject, Model
from loopplan.model.agents import Agent

State = Literal["working", "completed", "input_required", "auth_required", "failed", "rejected", "cancelled"]
_LONGEST_REASON = 2000


@dataclass(frozen=True, slots=True)
class Address:
    url: str
    token: str | None = field(default=None, repr=False)


def address_of(agent: Agent | None, url: str) -> Address:
    """A task stays where it began. The agent's token goes there only while its profile still names that place."""
    return Address(url, agent.a2a_token if agent and url in (agent.a2a_endpoint, agent.dialogue_url) else None)


@dataclass(frozen=True, slots=True)
class Question:
    message_id: str
    text: str
    data: Any = None
    metadata: JsonObject = field(default_factory=dict)
    context_id: str = ""
    task_id: str = ""
    """A task that asked for input, and that this message continues."""


@dataclass(frozen=True, slots=True)
class TaskProgress:
    """Where a task stands. An agent that answered with a bare message has completed, and has no task id."""

    state: State
    task_id: str
    context_id: str
    artifacts: dict[str, str]
    """The text of each, by its id."""
    remark: str
    """The text of the status message."""
    data: JsonObject | None
    """The last data part that is an object."""

    @property
    def is_paused(self) -> bool:
        return self.state in ("input_required", "auth_required")

    @property
    def text(self) -> str:
        return "\n\n".join(filter(None, self.artifacts.values())) or self.remark

    def failure(self) -> Failure:
        """For a task that has stopped without completing."""
        code = "agent.needs_input" if self.state == "input_required" else f"a2a.{self.state}"
        return Failure(code=code, message=self.remark[:_LONGEST_REASON] or f"the agent's task is {self.state}")


class TaskOwner(Model):
    """Whom a task is for: a step, a wake or a dialogue."""

    key: str
    tenant: str
    agent_id: str
    run_id: str | None = None
    step_id: str | None = None
    node_id: str | None = None


class RemoteTask(Model):
    """A task that an outside agent has taken on."""

    owner: Annotated[TaskOwner, Field(alias="errand")]
    url: str
    task_id: str
    context_id: str
    began_at: datetime
    open: bool = True
    """As far as we know, the agent still holds it."""
    artifacts_told: list[str] = []
    """In a dialogue: the ids of the artifacts that earlier turns have shown."""
    cancel_tries: int = 0
