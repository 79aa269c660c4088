"""`end`"""

from loopplan.language.steps.end import EndNode
from loopplan.model.messages import Cause, RunError, RunReply, RunResult
from workflows.kernel.machine import Machine, StepFailed
from workflows.kernel.state import Step

_LONGEST_REPLY = 10_000


def enter(machine: Machine, step: Step, node: EndNode) -> None:
    reply = _reply(machine, step, node)
    if node.end.code:
        machine.record("step.completed", step)
        error = RunError(
            code=node.end.code, message=node.description or _reason(machine, node, step.cause), cause=step.cause
        )
        machine.end(RunResult(status="failed", error=error, reply=reply))
        return
    # The edge has left any loops, so a frame here is a branch.
    if step.place.frame:
        raise StepFailed("run.invalid_branch_terminal", f'"{node.id}" was reached inside "{step.place.frame}"')
    machine.hold(machine.size_of(step.input))
    machine.record("step.completed", step)
    machine.end(RunResult(status="succeeded", output=step.input, reply=reply))


def _reply(machine: Machine, step: Step, node: EndNode) -> RunReply | None:
    if (reply := node.end.reply) is None:
        return None
    text = machine.text(step, reply.text)
    if len(text) > _LONGEST_REPLY:
        text = text[: _LONGEST_REPLY - 1] + "…"
    return RunReply(status=reply.status or ("declined" if node.end.code else "ok"), text=text)


def _reason(machine: Machine, node: EndNode, cause: Cause | None) -> str:
    if not cause:
        return f'the run ended at "{node.id}"'
    return machine.engine.describe_outcome(cause) + (f": {cause.message[:1000]}" if cause.message else "")
