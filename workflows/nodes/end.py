"""`end`"""

from loopplan.language.nodes import EndNode
from loopplan.runs.messages import Cause, Ending
from loopplan.shapes import Failure
from workflows.kernel.machine import Machine, StepFailed
from workflows.kernel.state import Step


def enter(machine: Machine, step: Step, node: EndNode) -> None:
    if node.end.code:
        machine.record("step.completed", step)
        machine.fail_run(Failure(code=node.end.code, message=node.description or _story(node, step.cause)), step.cause)
        return
    # The edge has left any loops, so a frame here is a branch.
    if step.place.frame:
        raise StepFailed("run.invalid_branch_terminal", f'"{node.id}" was reached inside "{step.place.frame}"')
    machine.hold(machine.weigh(step.input))
    machine.record("step.completed", step)
    machine.end(Ending(status="succeeded", output=step.input))


def _story(node: EndNode, cause: Cause | None) -> str:
    if not cause:
        return f'the run ended at "{node.id}"'
    return f'"{cause.step_id}" left by its "{cause.port}" port' + (f": {cause.message[:1000]}" if cause.message else "")
