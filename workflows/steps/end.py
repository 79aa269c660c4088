"""`end`"""

from loopplan.base.shapes import Failure
from loopplan.language.steps.end import EndNode
from loopplan.model.messages import Cause, RunError, RunReply, RunResult
from workflows.kernel import unhandled
from workflows.kernel.machine import Machine, StepFailed
from workflows.kernel.state import Step
from workflows.kernel.unsafe_effects import force_required
from workflows.steps import repeat

_LONGEST_TEXT = 10_000


def enter(machine: Machine, step: Step, node: EndNode) -> None:
    reply = _reply(machine, step, node)
    if node.end.code:
        message = node.description
        if message and machine.plan.steps is not None:
            message = _shortened(machine.text(step, message))
        machine.record("step.completed", step)
        error = RunError(code=node.end.code, message=message or _reason(machine, node, step.cause), cause=step.cause)
        if machine.plan.steps is None:
            return machine.end(RunResult(status="failed", error=error, reply=reply))
        if step.place.frame:
            # The run's own error will not say which item or branch this was.
            machine.note_unopened(step, "failed", Failure(code=error.code, message=error.message))
        own = Cause(node_id=step.node, step_id=step.id, code=error.code)
        return unhandled.pass_up(machine, step.place, error.model_copy(update={"cause": step.cause or own}), reply)
    if machine.plan.steps is not None:
        step.place = repeat.leave_all(machine, step.place)
    # The edge has left any loops, so a frame here is a branch.
    if step.place.frame:
        raise StepFailed("run.invalid_branch_terminal", f'"{node.id}" was reached inside "{step.place.frame}"')
    if machine.state.replay and machine.state.replay.unsafe:
        raise force_required(list(machine.state.replay.unsafe))
    machine.hold(machine.size_of(step.input))
    if not (machine.plan.steps and machine.plan.steps[node.id].is_implicit):
        machine.record("step.completed", step)
    return machine.end(RunResult(status="succeeded", output=step.input, reply=reply))


def _reply(machine: Machine, step: Step, node: EndNode) -> RunReply | None:
    if (reply := node.end.reply) is None:
        return None
    text = _shortened(machine.text(step, reply.text))
    return RunReply(status=reply.status or ("declined" if node.end.code else "ok"), text=text)


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else text[: _LONGEST_TEXT - 1] + "…"


def _reason(machine: Machine, node: EndNode, cause: Cause | None) -> str:
    if not cause:
        return f'the run ended at "{node.id}"'
    return machine.engine.describe_outcome(cause) + (f": {cause.message[:1000]}" if cause.message else "")
