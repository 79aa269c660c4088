"""`forEach`

Its limit is on calls, and not on items. A new item begins whenever there is room for a call, so items that wait for a
person hold up nobody. A step that would pass the limit waits in its frame's queue, and goes before any new item.
"""

from loopplan.language.evaluation import EvaluationFailed
from loopplan.language.steps.for_each import ForEachNode
from loopplan.model.messages import Cause, RunError
from workflows.kernel.machine import Machine, StepFailed
from workflows.kernel.state import Frame, Place, Scope, Spawn, Step
from workflows.steps import fan_out


def enter(machine: Machine, step: Step, node: ForEachNode) -> None:
    items = fan_out.items_of(machine, step, node.for_each.items)
    frame = machine.open_frame(step, len(items))
    frame.items, frame.at_once = items, node.for_each.max_concurrency
    if node.for_each.items.ref is None:
        machine.hold(machine.size_of(items), step)
    _go_on(machine, frame)


def full_frame(machine: Machine, place: Place) -> Frame | None:
    """A `forEach` around the place that has no room for another call."""
    return next((frame for frame, _ in machine.frames_around(place) if frame.calls >= frame.at_once), None)


def spawn(machine: Machine, frame: Frame) -> None:
    """Let one queued step or one new item begin, and come back for the next once that one must wait."""
    frame.spawning, config = False, _node(machine, frame).for_each
    if frame.calls >= frame.at_once:
        return
    if frame.queue:
        machine.spawn(frame)
        machine.state.agenda.appendleft(frame.queue.popleft())
    elif frame.started == len(frame.items) or (config.sequential and frame.started > frame.ended):
        return
    elif outer := full_frame(machine, frame.step.place):
        frame.spawning = True
        outer.queue.append(Spawn(frame.step.id))
    else:
        machine.spawn(frame)
        frame.scopes[frame.started] = Scope({config.item_name: frame.items[frame.started], "index": frame.started})
        machine.descend(frame, "do", {}, numbered=True)


def end_item(machine: Machine, frame: Frame, node: ForEachNode, place: Place) -> None:
    assert machine.plan.steps is not None
    result, step = frame.items[place.index], frame.step
    if node.for_each.result:
        data = machine.data_at(place, machine.plan.steps[node.id].reads_at_end)
        try:
            result = machine.signatures.at_end(node).evaluate(node.for_each.result, data, machine.meter)
        except EvaluationFailed as error:
            failure = {"code": "expr.failed", "message": f"the result of item {place.index}: {error}"[:1000]}
            cause = Cause(node_id=node.id, step_id=f"{step.id}.{place.index}", **failure)
            return fail_item(machine, frame, place.index, RunError(**failure, cause=cause))
        machine.hold(machine.size_of(result), step)
    frame.results[place.index] = result
    return _item_ended(machine, frame, place.index)


def fail_item(machine: Machine, frame: Frame, index: int, error: RunError) -> None:
    try:
        machine.hold(machine.size_of(error), frame.step)
    except StepFailed as too_large:
        return machine.fail(frame.step, too_large.failure)
    frame.failures[index] = error
    return _item_ended(machine, frame, index)


def _item_ended(machine: Machine, frame: Frame, index: int) -> None:
    machine.drop_scope(frame, index)
    frame.ended += 1
    _go_on(machine, frame)


def _go_on(machine: Machine, frame: Frame) -> None:
    if frame.ended < len(frame.items):
        return machine.spawn(frame)
    failed = sorted(frame.failures.items())
    output = {
        "results": [result for _, result in sorted(frame.results.items())],
        "failures": [
            {"index": index, "item": frame.items[index], "error": {"code": error.code, "message": error.message}}
            for index, error in failed
        ],
    }
    errors = [error for _, error in failed]
    if errors and (not _node(machine, frame).for_each.collect_failures or any(one.is_rejection for one in errors)):
        return machine.fail_because_of(frame.step, errors, f"{len(errors)} of {len(frame.items)} items failed", output)
    return machine.finish(frame.step, "completed", output)


def _node(machine: Machine, frame: Frame) -> ForEachNode:
    node = machine.plan.nodes[frame.step.node]
    assert isinstance(node, ForEachNode)
    return node
