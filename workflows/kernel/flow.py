"""Follows edges and enters nodes."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from loopplan.base.shapes import Failure
from loopplan.language.evaluation import EvaluationFailed
from loopplan.language.fields import Nonconforming
from loopplan.language.plan import Route
from loopplan.language.steps.join import JoinNode
from loopplan.language.steps.loop import LoopNode
from loopplan.language.steps.registry import NODE_TYPES
from loopplan.language.values import Data, Environment
from loopplan.model.messages import Cause
from workflows.kernel.machine import Machine, RunFailed, StepFailed
from workflows.kernel.state import Leave, Place, Step
from workflows.steps import (
    join,
    loop,
)

ENTER: dict[str, Callable[[Machine, Step, Any], None]] = {
    name: import_module(f"workflows.steps.{name}").enter for name, node in NODE_TYPES.items() if node is not JoinNode
}
"""What begins a step of each type. A join is not among them, because each branch arrives at it separately."""


def begin(machine: Machine) -> None:
    _arrive(machine, machine.plan.entry, machine.signatures.at_entry, machine.everywhere, Place(), None)


def follow(machine: Machine, leave: Leave) -> None:
    step, place = leave.step, leave.place
    route = machine.plan.routes[step.node][leave.port]
    if machine.watcher:
        machine.watcher.left(step, leave.port)
    for _ in range(route.loops_left):
        place = loop.escape(machine, machine.state.frames[place.frame or ""])
    environment = machine.signatures.at(machine.plan.nodes[step.node], leave.port)
    _arrive(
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
    try:
        if isinstance(node, JoinNode):
            join.arrive(machine, step, node, route.port)
        elif isinstance(node, LoopNode) and route.port == "next":
            step = machine.state.frames[place.frame or ""].step
            loop.again(machine, step, node, bound)
        else:
            if machine.watcher:
                machine.watcher.entered(step)
            ENTER[node.type](machine, step, node)
    except RunFailed as error:
        machine.fail_run(error.failure, Cause(node_id=step.node, step_id=step.id, **error.failure.model_dump()))
    except StepFailed as error:
        machine.fail(step, error.failure)
    except EvaluationFailed as error:
        machine.fail(step, Failure(code="expr.failed", message=str(error)))
    except Nonconforming as error:
        machine.fail(step, Failure(code="value.invalid", message=str(error)))
    return None


def _origin(leave: Leave, failure: Failure | None = None) -> Cause:
    told = failure.model_dump() if failure else {}
    return Cause(node_id=leave.step.node, step_id=leave.step.id, port=leave.port, **told)
