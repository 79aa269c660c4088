"""Sessions and their turns, as they are stored and as they are shown. Pure."""

from datetime import datetime, timedelta
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from loopplan.base.errors import ApiError
from loopplan.base.shapes import Actor, JsonObject, Model
from loopplan.model.agents import Budget, StopReason

Status = Literal["input_required", "completed"]


def is_absent(value: Any) -> bool:
    return value is None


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


class Proposal(Model):
    """A request that the model has drawn up, and that the user has yet to confirm."""

    proposal_id: str
    request: JsonObject
    text: str
    """The server's own rendering of the values, and of how to confirm them."""
    replaces: str | None = Field(None, exclude_if=is_absent)


class Turn(Model):
    text: str
    response: str
    at: datetime
    stop_reason: StopReason = "completed"
    tokens: int = 0
    proposal: Proposal | None = None
    submission: Submission | None = None
    request: JsonObject | None = None
    """What was submitted."""
    transcript: list[JsonObject] = Field([], exclude=True)
    """The runtime's own messages, which later calls send back to the model. They are stored, and never shown."""

    @property
    def said(self) -> str:
        """The response without the proposal that the server appended to it."""
        return self.response.removesuffix(self.proposal.text).rstrip() if self.proposal else self.response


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
    confirming_turns: int = 0
    """The turns in which the user only confirmed. They call no model, so the budget does not count them."""
    proposal_id: str | None = None
    """The last turn's proposal, until it is withdrawn. It stays once confirmed, so that a repeat can be recognised."""
    submission: Submission | None = None
    """The latest of `submissions`."""
    submissions: list[Submission] = []
    confirmed: dict[str, str] = {}
    """The request id for each proposal that was confirmed."""
    replaced_by: dict[str, str] = {}

    @model_validator(mode="before")
    @classmethod
    def _list_a_lone_submission(cls, stored: JsonObject) -> JsonObject:
        """Release 0.1.0 stored only the latest."""
        lone = stored.get("submission") and not stored.get("submissions")
        return stored | {"submissions": [stored["submission"]]} if lone else stored

    def submitted(self, request_id: str | None) -> Submission | None:
        return next((one for one in self.submissions if one.request_id == request_id), None)

    def confirmed_as(self, proposal_id: str) -> Submission | None:
        return self.submitted(self.confirmed.get(proposal_id))

    @property
    def awaits_confirmation(self) -> bool:
        return self.proposal_id is not None and self.proposal_id not in self.confirmed

    def open_proposal(self, turns: list[Turn]) -> Proposal | None:
        last = turns[-1].proposal if turns and self.awaits_confirmation else None
        return last if last and last.proposal_id == self.proposal_id else None

    def with_turn(self, turn: Turn) -> Self:
        changes = {
            "turn_count": self.turn_count + 1,
            "tokens": self.tokens + turn.tokens,
            "proposal_id": turn.proposal and turn.proposal.proposal_id,
        }
        return self._used(turn.at, changes)

    def with_confirmation(self, proposal: Proposal, submission: Submission, at: datetime) -> Self:
        changes: JsonObject = {"confirmed": self.confirmed | {proposal.proposal_id: submission.request_id}}
        if submission not in self.submissions:
            changes |= {"submission": submission, "submissions": [*self.submissions, submission]}
        if proposal.replaces:
            changes["replaced_by"] = self.replaced_by | {proposal.replaces: submission.request_id}
        return self._used(at, changes)

    def _used(self, at: datetime, changes: JsonObject) -> Self:
        return self.model_copy(update=changes | {"expires_at": at + timedelta(milliseconds=self.budget.idle_ttl_ms)})

    @property
    def turns_left(self) -> int:
        spent = self.closed or self.why_no_turn()
        return 0 if spent else self.budget.max_turns - self.turn_count + self.confirming_turns

    @property
    def ends_soon(self) -> bool:
        """Whether two more turns may use up the budget. A turn costs more than the average, as the history grows."""
        turns = self.turn_count - self.confirming_turns
        expected = self.tokens + 2 * 2 * self.tokens // max(turns, 1)
        return self.turns_left > 0 and (self.turns_left <= 2 or expected >= self.budget.max_tokens_per_session)

    def why_no_turn(self) -> ApiError | None:
        """What stands against another turn with the model, the idle time aside."""
        if self.turn_count - self.confirming_turns >= (turns := self.budget.max_turns):
            return ApiError(400, "dialogue_max_turns", f"the session has had its {turns} turns; start a new one")
        if self.tokens >= (tokens := self.budget.max_tokens_per_session):
            return ApiError(400, "dialogue_max_tokens", f"the session has used its {tokens} tokens; start a new one")
        return None

    @property
    def done(self) -> bool:
        return self.closed or (self.why_no_turn() is not None and not self.awaits_confirmation)

    @property
    def status(self) -> Status:
        return "completed" if self.done else "input_required"


class SessionView(Model):
    session_id: str
    agent_id: str
    task_id: str | None
    runtime: Literal["local", "external"]
    status: Status
    done: bool
    turn_count: int
    turns_left: int
    ends_soon: bool
    tokens: int
    budget: SessionBudget
    submission: Submission | None
    submissions: list[Submission]
    created_at: datetime
    expires_at: datetime


class OpenedSession(SessionView):
    reused: bool


class Transcript(SessionView):
    agent_name: str
    turns: list[Turn]
    proposal: Proposal | None
    """The one that waits to be confirmed."""


def view_of(session: Session) -> JsonObject:
    """The fields of a SessionView."""
    return dict(session) | {name: getattr(session, name) for name in ("status", "done", "turns_left", "ends_soon")}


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
    proposal: Proposal | None
    submission: Submission | None
    history: HistoryUse
