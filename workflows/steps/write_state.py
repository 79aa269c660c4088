"""`write_state`"""

from loopplan.base import limits
from loopplan.language.steps.write_state import StateWriteRequest, WriteStateNode
from workflows.kernel.machine import Machine, StepFailed
from workflows.kernel.state import Step


def enter(machine: Machine, step: Step, node: WriteStateNode) -> None:
    value = machine.evaluate(step, node.write_state.value)
    if machine.size_of(value) > limits.VALUE_BYTES:
        raise StepFailed("limit.value_size", "the value is larger than the limit of 1 MiB")
    request = StateWriteRequest(path=machine.text(step, node.write_state.path, exact=True), value=value)
    machine.wait(step, request, request.path, with_input=False)
