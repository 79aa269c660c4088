"""`wait_for_state`"""

from loopplan.language.steps.wait_for_state import StateWaitRequest, WaitForStateNode, with_value
from workflows.kernel.machine import Machine
from workflows.kernel.state import Step


def enter(machine: Machine, step: Step, node: WaitForStateNode) -> None:
    config, environment = node.wait_for_state, with_value(machine.signatures.at(node))
    request = StateWaitRequest(
        path=machine.text(step, config.path, exact=True),
        when=config.when,
        data=environment.read_by(config.when, machine.data(step)) if config.when else {},
        output=config.output,
        version=machine.facts.version,
    )
    machine.wait(step, request, request.path, with_input=False)
