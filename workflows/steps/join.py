"""`join`, and the life of the branches that end at one."""

from typing import Any

from loopplan.base import jsontext
from loopplan.base.shapes import Failure, JsonObject
from loopplan.language.steps.join import JoinNode
from loopplan.model.messages import Cause
from workflows.kernel.machine import Machine, StepFailed
from workflows.kernel.state import Frame, Step


def fork(machine: Machine, step: Step, items: list[Any], at_once: int) -> None:
    frame = machine.open_frame(step)
    frame.items, frame.at_once = items, at_once
    node = machine.plan.nodes[machine.plan.nodes[step.node].closing_join() or ""]
    assert isinstance(node, JoinNode)
    _weigh_up(machine, frame, node, None)


def spawn(machine: Machine, frame: Frame) -> None:
    """Begin one branch, and come back for the next once that one must wait."""
    frame.spawning = False
    if frame.started == len(frame.items) or frame.started - frame.ended >= frame.at_once:
        return
    machine.spawn(frame)
    item = frame.items[frame.started]
    if _is_parallel(machine, frame):
        machine.descend(frame, item, {}, numbered=False)
    else:
        machine.descend(frame, "item", {"item": item, "index": frame.started}, numbered=True)


def arrive(machine: Machine, received: Step, node: JoinNode, entrance: str) -> None:
    frame = machine.state.frames[received.place.frame or ""]
    frame.ended += 1
    if entrance == "in":
        try:
            machine.hold(machine.size_of(received.input), frame.step)
        except StepFailed as error:
            return machine.fail(_close(machine, frame, node), error.failure, more=_results(machine, frame))
        frame.results[received.place.index] = received.input
        by = node.join.distinct_by
        frame.counted[jsontext.digest(received.input[by]) if by else str(received.place.index)] = None
    else:
        machine.blame(received.place, received.cause)
    return _weigh_up(machine, frame, node, received.cause if entrance == "fail" else None)


def _weigh_up(machine: Machine, frame: Frame, node: JoinNode, setback: Cause | None) -> None:
    needed = {"all": len(frame.items), "any": 1, "count": node.join.count or 0}[node.join.mode]
    possible = len(frame.counted) + len(frame.items) - frame.ended
    if len(frame.counted) >= needed:
        machine.excuse(frame)
        first = {"first": next(iter(frame.results.values()))} if node.join.mode == "any" else {}
        machine.finish(_close(machine, frame, node), "completed", _results(machine, frame) | first)
    elif possible < needed:
        message = f"{needed} of {len(frame.items)} branches must count, and at most {possible} can"
        if setback:
            why = ": ".join(part for part in (setback.code, setback.message) if part)[:1000]
            message += f"; {machine.engine.describe_outcome(setback)}" + (f" ({why})" if why else "")
        failure = Failure(code="join.unsatisfiable", message=message)
        machine.fail(_close(machine, frame, node), failure, more=_results(machine, frame))
    else:
        machine.spawn(frame)


def _close(machine: Machine, frame: Frame, node: JoinNode) -> Step:
    """Fence the branches that are left, and give the join's own step."""
    opener = frame.step
    machine.close(opener, None)
    machine.record("step.completed", opener)
    return Step(opener.place.prefix + node.id, node.id, opener.place, {}, opener.cause)


def _results(machine: Machine, frame: Frame) -> JsonObject:
    in_order = sorted(frame.results.items())
    if _is_parallel(machine, frame):
        return {"results": {frame.items[index]: result for index, result in in_order}}
    return {"results": [result for _, result in in_order]}


def _is_parallel(machine: Machine, frame: Frame) -> bool:
    return machine.plan.nodes[frame.step.node].type in ("parallel", "branches")
