"""`call_model`"""

from loopplan.language.steps.call_model import ModelNode, ModelRequest
from workflows.kernel.machine import Machine
from workflows.kernel.state import Step


def enter(machine: Machine, step: Step, node: ModelNode) -> None:
    config = node.call_model
    request = ModelRequest(
        prompt=machine.text(step, config.prompt), model=config.model, output=config.output, retry=config.retry
    )
    machine.wait(step, request, config.model or "", with_input=False)
