"""`call_tool`"""

from loopplan.base import limits
from loopplan.language.steps.call_tool import ToolNode, ToolRequest
from loopplan.language.typing_rules import record
from workflows.kernel.machine import Machine, StepFailed
from workflows.kernel.state import Step


def enter(machine: Machine, step: Step, node: ToolNode) -> None:
    config = node.call_tool
    arguments = machine.value(step, config.arguments, record(None)) if config.arguments else {}
    if machine.size_of(arguments) > limits.VALUE_BYTES:
        raise StepFailed("limit.value_size", "the arguments are larger than the limit of 1 MiB")
    request = ToolRequest(tool=config.tool, arguments=arguments, output=config.output)
    machine.wait(step, request, config.tool, with_input=False)
