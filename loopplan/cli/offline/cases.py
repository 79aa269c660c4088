"""How a PlanTest is written."""

from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from loopplan.base.shapes import JsonObject, Key, Name, StrictModel
from loopplan.language.delays import Duration
from loopplan.language.times import parse_timestamp, parse_until
from loopplan.model.messages import ReportedError


class ScriptedToolCall(StrictModel):
    """A call that needs approval. The agent's nth is decided by the step `ID:n`."""

    tool: str
    arguments: JsonObject = {}


class Scripted(StrictModel):
    """How the world answers a step."""

    decision: str | None = None
    by: Name | Annotated[list[Name], Field(min_length=1)] | None = None
    """Who decides, in turn. Without it, those who were asked first do, until that settles the approval."""
    form: JsonObject | None = None
    comment: Annotated[str, Field(max_length=10_000)] | None = None
    output: JsonObject | None = None
    error: ReportedError | None = None
    after: Duration = "PT0S"
    tool_calls: list[ScriptedToolCall] = []
    """An agent asks for these together, and gives its output or its error once they are decided."""

    @model_validator(mode="after")
    def _has_one_answer(self) -> Self:
        if sum(answer is not None for answer in (self.decision, self.output, self.error)) != 1:
            raise ValueError("give one of decision, output and error")
        if self.decision is None and (self.by or self.form):
            raise ValueError("`by` and `form` go only with a decision")
        return self


class ExpectedStep(StrictModel):
    port: str | None = None
    input: JsonObject | None = None
    text: str | None = None
    asked: list[str] | None = None
    """The members whom an approval has asked, in order, including any that it was escalated to."""
    reminders: int | None = None
    at: str | None = None
    """When it left by its port, or began if it has not: a duration from the run's start, or a time."""

    @field_validator("at")
    @classmethod
    def _is_a_moment(cls, at: str | None) -> str | None:
        if at is not None:
            parse_until(at)
        return at


class Expected(StrictModel):
    status: Literal["running", "undoing", "succeeded", "failed"] | None = None
    output: JsonObject | None = None
    state: JsonObject | None = None
    code: str | None = None
    not_undone: list[str] | None = None
    """The steps whose `undo` failed."""
    reply: str | None = None
    """The text of the end's `reply`."""
    steps: dict[str, ExpectedStep | Literal["fenced", "never", "skipped", "timed_out", "waiting"]] = {}

    @model_validator(mode="after")
    def _expects_something(self) -> Self:
        if not self.model_dump(exclude_defaults=True):
            raise ValueError("a case that expects nothing cannot fail: give at least a status")
        return self


class PlanTestCase(StrictModel):
    name: str
    input: JsonObject = {}
    key: Key | None = None
    started_by: Name = "tester"
    started_at: str = "2030-01-01T00:00:00Z"
    steps: dict[str, Scripted] = {}
    expect: Expected

    @field_validator("started_at")
    @classmethod
    def _is_a_time(cls, at: str) -> str:
        if not 1970 <= parse_timestamp(at).year < 3000:
            raise ValueError("the year must be between 1970 and 2999")
        return at


class PlanTest(StrictModel):
    kind: Literal["PlanTest"]
    plan: str
    directory: str | list[str] | None = None
    """Files or folders with the members, scopes, agents and calendars. Without it, every name resolves."""
    cases: Annotated[list[PlanTestCase], Field(min_length=1)]
