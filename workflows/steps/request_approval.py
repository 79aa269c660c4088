"""`request_approval`"""

import re

from loopplan.language.steps.request_approval import ApprovalNode
from loopplan.model.messages import Accepted, Decision
from loopplan.model.step_requests import ApprovalRequest
from workflows.kernel.machine import Machine
from workflows.kernel.state import Leave, Step

_READS_THE_TIME = re.compile(r"\boutput\b(?!\.(actor|comment)\b)")


def enter(machine: Machine, step: Step, node: ApprovalNode) -> None:
    config = node.request_approval
    request = ApprovalRequest(
        assignee=machine.text(step, config.assignee, exact=True).strip(),
        text=machine.text(step, config.summary),
        exclude=machine.names(step, config.exclude),
    )
    machine.wait(step, request, request.text)


def decide(machine: Machine, step: Step, decision: Decision, accepted: Accepted) -> None:
    step.cause = None
    machine.finish(step, decision.decision, {"actor": accepted.actor.id, "comment": decision.comment or ""}, accepted)
    if _time_is_read(machine, step, decision.decision):
        leave = machine.state.agenda.pop()
        assert isinstance(leave, Leave)
        machine.state.batch.awaiting_time = leave


def _time_is_read(machine: Machine, step: Step, port: str) -> bool:
    if machine.plan.steps is not None:
        return bool(machine.plan.steps[step.node].needs_time)
    bindings = machine.plan.routes[step.node][port].bindings.values()
    return any(_READS_THE_TIME.search(value.ref or value.expr or "") for value in bindings)
