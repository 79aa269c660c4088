"""The record of each tool call that an agent makes in a step. Pure."""

from typing import Literal

from loopplan.base.shapes import JsonObject, Model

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
