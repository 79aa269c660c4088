"""Finds out whether a person has allowed a tool call, from the record of the approval step that asked them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial

from loopplan.agents.calls import ToolCall
from loopplan.agents.runtime import Tool, checked_call
from loopplan.base import jsontext, limits
from loopplan.base.shapes import JsonObject
from loopplan.infra.outages import persistently
from loopplan.model.agents import Agent
from loopplan.model.runs import StepRecord
from loopplan.model.tool_approvals import GatedCall, approval_step_id
from loopplan.model.tool_calls import ToolCallRecord
from loopplan.store import steps
from loopplan.store.database import Database

_TOO_LARGE = "the arguments of a call that needs approval may be at most 256 KiB of JSON"


@dataclass
class Gates:
    """For one attempt at an agent's step."""

    db: Database
    step: StepRecord
    agent: Agent
    to_ask: list[GatedCall] = field(default_factory=list)
    """The calls for which the kernel is to open approvals."""

    async def decide(
        self, number: int, record: ToolCallRecord, call: ToolCall, tools: Mapping[str, Tool]
    ) -> tuple[ToolCallRecord, JsonObject | str | None]:
        """The call's record as it now is, with the approved arguments, or a refusal, or None if there is neither.

        A decision stands even if the profile has changed since it was asked for.
        """
        if record.approval_step_id:
            approval = await persistently(partial(steps.get, self.db, self.step.run_id, record.approval_step_id))
            record = record.model_copy(update={"outcome": "waiting"}).with_decision(approval)
            if approval and record.outcome != "waiting":
                return record, approval.input["arguments"] if record.outcome == "pending" else _refusal(record)
            if approval and approval.status == "waiting":
                return record, None
        unasked = ToolCallRecord(tool=record.tool, arguments=record.arguments)
        try:
            tool, arguments = checked_call(tools, call)
        except ValueError as error:
            return unasked, str(error)
        if (terms := self.agent.tool_approvals.get(tool.name)) is None:
            return unasked, None
        if jsontext.size(arguments) > limits.FORM_BYTES:
            return unasked, _TOO_LARGE
        step_id = approval_step_id(self.step.subject, number)
        self.to_ask.append(
            GatedCall(step_id=step_id, agent=self.agent.id, tool=tool.name, arguments=arguments, approval=terms)
        )
        return unasked.model_copy(update={"outcome": "waiting", "approval_step_id": step_id}), None


def _refusal(record: ToolCallRecord) -> str:
    if record.outcome == "timed_out":
        return "nobody approved this call in time, so it was not made"
    comment = f". Their comment: {record.comment}" if record.comment else ""
    return f"{record.rejected_by} rejected this call, so it was not made{comment}"
