"""`repeat`"""

from loopplan.language.steps.repeat import RepeatNode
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
    # The steps after the loop read those of its last pass.
    last, outside = frame.scopes.pop(place.index), machine.scopes_around(frame.step.place)[0]
    outside.outputs |= last.outputs
    outside.size += last.size
    if not is_done:
        raise StepFailed("loop.exhausted", f"`until` was still false after {frame.started:,} passes")
    return machine.finish(frame.step, "completed", {"passes": frame.started})


def leave_all(machine: Machine, place: Place, port: str | None) -> Place:
    """Close the loops directly around a place, for a step that ends its run, item or branch."""
    while (frame := machine.state.frames.get(place.frame or "")) and machine.plan.nodes[
        frame.step.node
    ].type == "repeat":
        machine.close(frame.step, None)
        machine.record("step.completed", frame.step, port=port)
        place = frame.step.place
    return place


def _begin_pass(machine: Machine, frame: Frame) -> None:
    frame.scopes[frame.started] = Scope({"index": frame.started})
    machine.descend(frame, "repeat", {}, numbered=True)
