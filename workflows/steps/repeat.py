"""`repeat`"""

from loopplan.language.steps.repeat import RepeatNode
from loopplan.model.messages import RunError
from workflows.kernel.machine import Machine, StepFailed
from workflows.kernel.state import Frame, Place, Scope, Step


def enter(machine: Machine, step: Step, node: RepeatNode) -> None:
    _begin_pass(machine, machine.open_frame(step))


def end_pass(machine: Machine, frame: Frame, node: RepeatNode, place: Place) -> None:
    assert machine.plan.steps is not None
    data = machine.data_at(place, machine.plan.steps[node.id].reads_at_end)
    is_done = machine.signatures.at_end(node).test(node.repeat.until, data, machine.meter)
    if not is_done and frame.started < node.repeat.max:
        machine.drop_scope(frame, place.index)
        return _begin_pass(machine, frame)
    _keep_pass(machine, frame, place)
    if not is_done:
        raise StepFailed("loop.exhausted", f"`until` was still false after {frame.started:,} passes")
    return machine.finish(frame.step, "completed", {"passes": frame.started})


def fail_pass(machine: Machine, frame: Frame, place: Place, error: RunError) -> bool:
    """End the loop for an error inside it, and say whether one of its handlers takes the error."""
    step, port = frame.step, "rejected" if error.is_rejection else "failed"
    _keep_pass(machine, frame, place)
    if port in machine.plan.routes[step.node]:
        machine.finish(step, port, {"error": {"code": error.code, "message": error.message}})
        step.cause = error.cause
        return True
    _close(machine, frame, port)
    return False


def around(machine: Machine, place: Place) -> Frame | None:
    """The loop that is directly around a place, if there is one."""
    frame = machine.state.frames.get(place.frame or "")
    return frame if frame and machine.plan.nodes[frame.step.node].type == "repeat" else None


def leave_all(machine: Machine, place: Place) -> Place:
    """Close the loops around a `return`."""
    while frame := around(machine, place):
        _close(machine, frame, None)
        place = frame.step.place
    return place


def _close(machine: Machine, frame: Frame, port: str | None) -> None:
    machine.close(frame.step, None)
    machine.record("step.completed", frame.step, port=port)


def _keep_pass(machine: Machine, frame: Frame, place: Place) -> None:
    """The loop's handlers and the steps after it read those of its last pass."""
    last, outside = frame.scopes.pop(place.index), machine.scopes_around(frame.step.place)[0]
    outside.outputs |= last.outputs
    outside.size += last.size


def _begin_pass(machine: Machine, frame: Frame) -> None:
    frame.scopes[frame.started] = Scope({"index": frame.started})
    machine.descend(frame, "repeat", {}, numbered=True)
