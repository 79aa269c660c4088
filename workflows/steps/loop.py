"""`loop`"""

from loopplan.base.shapes import JsonObject
from loopplan.language.steps.loop import LoopNode
from workflows.kernel.machine import Machine
from workflows.kernel.state import Frame, Place, Step


def enter(machine: Machine, step: Step, node: LoopNode) -> None:
    _next_pass(machine, machine.open_frame(step), node)


def again(machine: Machine, step: Step, node: LoopNode, new_input: JsonObject) -> None:
    machine.hold(machine.size_of(new_input) - step.size, step)
    step.input = new_input
    _next_pass(machine, machine.state.frames[step.id], node)


def escape(machine: Machine, frame: Frame) -> Place:
    """An edge leaves the loop from inside its body."""
    machine.close(frame.step, None)
    machine.record("step.completed", frame.step)
    return frame.step.place


def _next_pass(machine: Machine, frame: Frame, node: LoopNode) -> None:
    if node.loop.while_ is not None and not machine.test(frame.step, node.loop.while_):
        machine.finish(frame.step, "completed")
    elif frame.started == node.loop.max_iterations:
        machine.finish(frame.step, "exhausted")
    else:
        machine.descend(frame, "body", {"index": frame.started}, numbered=True)
