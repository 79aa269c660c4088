"""Follows edges and enters nodes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from loopplan.base.shapes import Failure, JsonObject
from loopplan.language.evaluation import EvaluationFailed
from loopplan.language.fields import Nonconforming
from loopplan.language.plan import Route
from loopplan.language.steps.base import Node
from loopplan.language.steps.join import JoinNode
from loopplan.language.steps.loop import LoopNode
from loopplan.language.steps.registry import NODE_TYPES
from loopplan.language.values import Data, Environment, Value
from loopplan.model.messages import Cause, RunError
from workflows.kernel import unhandled
from workflows.kernel.machine import Machine, RunFailed, StepFailed
from workflows.kernel.state import Frame, Leave, Place, Step
from workflows.steps import (
    branches,
    for_each,
    join,
    loop,
    repeat,
)

ENTER: dict[str, Callable[[Machine, Step, Any], None]] = {
    name: import_module(f"workflows.steps.{name}").enter for name, node in NODE_TYPES.items() if node is not JoinNode
}
"""What begins a step of each type. A join is not among them, because each branch arrives at it separately."""


_END_OF_BODY: dict[str, Callable[[Machine, Frame, Any, Place], None]] = {
    "for_each": for_each.end_item,
    "repeat": repeat.end_pass,
    "branches": branches.end_branch,
}


def begin(machine: Machine) -> None:
    if machine.plan.steps is None:
        _arrive(machine, machine.plan.entry, machine.signatures.at_entry, machine.everywhere, Place(), None)
    else:
        begin_step(machine, machine.plan.nodes[machine.plan.entry.node], Place(), None)


def spawn(machine: Machine, frame: Frame) -> None:
    (for_each.spawn if machine.plan.nodes[frame.step.node].type == "for_each" else join.spawn)(machine, frame)


def follow(machine: Machine, leave: Leave) -> None:
    if machine.plan.steps is not None:
        return _follow_in_steps(machine, leave)
    step, place = leave.step, leave.place
    route = machine.plan.routes[step.node][leave.port]
    if machine.watcher:
        machine.watcher.left(step, leave.port)
    for _ in range(route.loops_left):
        place = loop.escape(machine, machine.state.frames[place.frame or ""])
    environment = machine.signatures.at(machine.plan.nodes[step.node], leave.port)
    return _arrive(
        machine, route, environment, machine.everywhere | {"input": step.input, "output": leave.output}, place, leave
    )


def _arrive(
    machine: Machine, route: Route, environment: Environment, data: Data, place: Place, leave: Leave | None
) -> None:
    node = machine.plan.nodes[route.node]
    fields = machine.signatures.takes(node, route.port)
    try:
        if fields is None:
            # Offline, a called plan may not be at hand to say what it takes.
            bound = {name: environment.evaluate(value, data, machine.meter) for name, value in route.bindings.items()}
        else:
            bound = environment.bind(route.bindings, fields, data, machine.meter)
    except EvaluationFailed as error:
        # No port can take this: the source has left by one, and the target has no input to go on with.
        failure = Failure(code="binding.failed", message=f'the input of "{node.id}": {error}')
        return machine.fail_run(failure, _origin(leave, failure) if leave else None)
    cause = leave.step.cause if leave else None
    if leave and not cause and node.type == "end":
        cause = _origin(leave)
    step = Step(place.prefix + node.id, node.id, place, bound, cause)
    machine.state.batch.effort += 1
    with failing(machine, step):
        if isinstance(node, JoinNode):
            join.arrive(machine, step, node, route.port)
        elif isinstance(node, LoopNode) and route.port == "next":
            with failing(machine, opener := machine.state.frames[place.frame or ""].step):
                loop.again(machine, opener, node, bound)
        else:
            _enter(machine, step, node)
    return None


def _follow_in_steps(machine: Machine, leave: Leave) -> None:
    step, place, port = leave.step, leave.place, leave.port
    try:
        machine.keep_output(leave)
    except (StepFailed, EvaluationFailed) as error:
        failure = error.failure if isinstance(error, StepFailed) else Failure(code="expr.failed", message=str(error))
        cause = Cause(node_id=step.node, step_id=step.id, **failure.model_dump())
        return unhandled.pass_up(machine, place, RunError(code=failure.code, message=failure.message, cause=cause))
    if machine.watcher:
        machine.watcher.left(step, port)
    if (route := machine.plan.routes[step.node].get(port)) is None:
        return unhandled.pass_up(machine, place, unhandled.error_of(machine, leave))
    node = machine.plan.nodes[route.node]
    if route.port != "next":
        return begin_step(machine, node, place, leave)
    frame = machine.state.frames[place.frame or ""]
    machine.add_effort(1)
    with failing(machine, frame.step):
        _END_OF_BODY[node.type](machine, frame, node, place)
    return None


def begin_step(machine: Machine, node: Node, place: Place, leave: Leave | None) -> None:
    assert machine.plan.steps is not None
    info, state = machine.plan.steps[node.id], machine.state
    keeps_cause = node.type != "end" or info.in_handler
    step = Step(place.prefix + node.id, node.id, place, {}, leave.step.cause if leave and keeps_cause else None)
    callee = machine.plan.callees.get(node.id)
    is_call = bool(place.frame) and (node.is_call or bool(callee and not callee.may_wait))
    state.batch.effort += 1
    with failing(machine, step):
        if info.when is not None and not machine.test(step, info.when):
            machine.record("step.skipped", step)
            return state.agenda.appendleft(Leave(step, "skipped", {}, place))
        if leave and is_call and (full := for_each.full_frame(machine, place)):
            return full.queue.append(leave)
        step.input = _input_of(machine, step, node, info.given or {})
        _enter(machine, step, node)
        if is_call and step.id in state.waiting and state.replay and step.id in state.replay.asked_people:
            # If it took a place now, the replay could never reach the items that began while it waited.
            state.waiting[step.id].needs_place = True
        elif is_call and step.id in state.waiting:
            state.waiting[step.id].is_call = True
            machine.count_call(step, 1)
        if info.timeout and machine.open_step(step.id):
            state.batch.timeouts[step.id] = info.timeout
            machine.begin_delays(info.timeout)
    return None


def _input_of(machine: Machine, step: Step, node: Node, given: dict[str, Value]) -> JsonObject:
    if (fields := machine.signatures.takes(node)) is not None:
        return machine.signatures.at(node).bind(given, fields, machine.data(step), machine.meter)
    built: JsonObject = machine.evaluate(step, Value.model_construct(entries=given)) if given else {}
    return built


def _enter(machine: Machine, step: Step, node: Node) -> None:
    if machine.watcher:
        machine.watcher.entered(step)
    if machine.step_log:
        machine.step_log.began(machine, step)
    ENTER[node.type](machine, step, node)


@contextmanager
def failing(machine: Machine, step: Step) -> Iterator[None]:
    """Turns what goes wrong in the block into the step's failure."""
    try:
        yield
    except RunFailed as error:
        machine.fail_run(error.failure, Cause(node_id=step.node, step_id=step.id, **error.failure.model_dump()))
    except StepFailed as error:
        machine.fail(step, error.failure)
    except EvaluationFailed as error:
        machine.fail(step, Failure(code="expr.failed", message=str(error)))
    except Nonconforming as error:
        machine.fail(step, Failure(code="value.invalid", message=str(error)))


def _origin(leave: Leave, failure: Failure | None = None) -> Cause:
    told = failure.model_dump() if failure else {}
    return Cause(node_id=leave.step.node, step_id=leave.step.id, port=leave.port, **told)
