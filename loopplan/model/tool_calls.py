"""The record of each tool call that an agent makes in a step. Pure."""

from typing import Literal

from loopplan.base.shapes import JsonObject, Model
from loopplan.model.runs import StepRecord

ToolOutcome = Literal[
    "pending", "waiting", "running", "completed", "failed", "rejected", "timed_out", "interrupted", "not_run"
]
"""`pending` is next in line, and `waiting` waits for a person. An `interrupted` call may or may not have acted."""


class ToolCallRecord(Model):
    tool: str
    arguments: JsonObject | None
    """None if they were no JSON object, or are too large to list. An approval's input has them at any size."""
    outcome: ToolOutcome = "pending"
    error: str | None = None
    approval_step_id: str | None = None
    approved_by: list[str] = []
    rejected_by: str | None = None
    comment: str | None = None

    def with_decision(self, approval: StepRecord | None) -> "ToolCallRecord":
        """As its approval's record has it. It goes on waiting unless that was approved, rejected or timed out."""
        if approval is None:
            return self
        voters = [vote.actor.id for vote in approval.votes if vote.decision == "approved"]
        news: JsonObject = {"approved_by": voters, "comment": approval.answer and approval.answer.comment}
        if approval.port == "approved":
            news["outcome"] = "pending"
        elif approval.port == "rejected" and approval.answer:
            news |= {"outcome": "rejected", "approved_by": [], "rejected_by": approval.answer.actor.id}
        elif approval.withdrawal and approval.withdrawal.code == "step.timed_out":
            news = {"outcome": "timed_out"}
        else:
            return self
        return self.model_copy(update=news)

    def after_its_step(self) -> "ToolCallRecord":
        """As it stands once the agent's step has ended."""
        ended = {"pending": "not_run", "waiting": "not_run", "running": "interrupted"}
        return self.model_copy(update={"outcome": ended.get(self.outcome, self.outcome)})
