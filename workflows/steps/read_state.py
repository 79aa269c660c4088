"""`read_state`"""

from loopplan.language.steps.read_state import ReadStateNode, StateReadRequest
from workflows.kernel.machine import Machine
from workflows.kernel.state import Step


def enter(machine: Machine, step: Step, node: ReadStateNode) -> None:
    request = StateReadRequest(path=machine.text(step, node.read_state.path, exact=True), output=node.read_state.output)
    machine.wait(step, request, request.path, with_input=False)
