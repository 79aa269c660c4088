"""`set_variable`"""

from loopplan.base import limits
from loopplan.language.steps.set_variable import VariableNode
from workflows.kernel.machine import Machine, StepFailed
from workflows.kernel.state import Step

_BYTES_PER_OPERATION = 16


def enter(machine: Machine, step: Step, node: VariableNode) -> None:
    variables = machine.state.variables
    values, growth = {}, 0
    for assignment in node.set_variable.assignments:
        name, field = assignment.state, machine.plan.state[assignment.state]
        value = machine.evaluate(step, assignment.value)
        if value is not None or field.always_there:
            value = machine.conformed(step, assignment.value, value, field, f"state.{name}")
            if (size := machine.size_of(value)) > limits.VALUE_BYTES:
                raise StepFailed("limit.value_size", f'"{name}" would be larger than the limit of 1 MiB')
            growth += size
            machine.meter.charge(size // _BYTES_PER_OPERATION)
        growth -= machine.size_of(variables[name]) if name in variables else 0
        values[name] = value
    # Nothing has changed so far: all read the old state, and all apply or none.
    machine.hold(growth)
    for name, value in values.items():
        if value is None:
            variables.pop(name, None)
        else:
            variables[name] = value
    machine.state.batch.variables_changed = True
    machine.finish(step, "completed")
