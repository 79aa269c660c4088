"""Sessions and their turns, as they are stored and as they are shown. Pure."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from loopplan.agents.profiles import Budget
from loopplan.agents.runtime import StopReason
from loopplan.errors import Refused
from loopplan.shapes import Actor, JsonObject, Model

Status = Literal["input_required", "completed"]


class SessionBudget(Model):
    max_turns: int
    max_history_tokens: int
    idle_ttl_ms: int
    max_tokens_per_session: int
    turn: Budget


class Submission(Model):
    """Points at a request in the state layer and at where its result will be."""

    request_id: str
    event_id: str
    result_path: str
    path: str
    version: int


class Session(Model):
    """All of a session but its text."""

    session_id: str
    tenant: str
    creator: Actor
    agent_id: str
    task_id: str | None
    runtime: Literal["local", "external"]
    budget: SessionBudget
    created_at: datetime
    expires_at: datetime
    closed: bool = False
    turn_count: int = 0
    tokens: int = 0
    submission: Submission | None = None

    def why_no_turn(self) -> Refused | None:
        """What stands against another turn, the idle time aside."""
        if self.turn_count >= (turns := self.budget.max_turns):
            return Refused(400, "dialogue_max_turns", f"the session has had its {turns} turns; start a new one")
        if self.tokens >= (tokens := self.budget.max_tokens_per_session):
            return Refused(400, "dialogue_max_tokens", f"the session has used its {tokens} tokens; start a new one")
        return None

    @property
    def done(self) -> bool:
        return self.closed or self.why_no_turn() is not None

    @property
    def status(self) -> Status:
        return "completed" if self.done else "input_required"


class Turn(Model):
    text: str
    response: str
    at: datetime
    stop_reason: StopReason
    tokens: int
    submission: Submission | None = None
    request: JsonObject | None = None
    """What was submitted."""
    transcript: list[JsonObject] = Field([], exclude=True)
    """The runtime's own messages, which later calls send back to the model. They are stored, and never shown."""


class SessionView(Model):
    session_id: str
    agent_id: str
    task_id: str | None
    runtime: Literal["local", "external"]
    status: Status
    done: bool
    turn_count: int
    tokens: int
    budget: SessionBudget
    submission: Submission | None
    created_at: datetime
    expires_at: datetime


class OpenedSession(SessionView):
    reused: bool


class Transcript(SessionView):
    turns: list[Turn]


def view_of(session: Session) -> JsonObject:
    """The fields of a SessionView."""
    return dict(session) | {"status": session.status, "done": session.done}


class HistoryUse(Model):
    kept_messages: int
    """This turn's two included."""
    omitted_messages: int
    estimated_tokens: int
    """Of the messages that were sent to the model."""


class TurnResult(Model):
    session_id: str
    turn_count: int
    response: str
    status: Status
    done: bool
    stop_reason: StopReason
    tokens: int
    submission: Submission | None
    history: HistoryUse
