"""`run_agent`"""

from loopplan.language.steps.run_agent import AgentNode, AgentRequest
from workflows.kernel.machine import Machine
from workflows.kernel.state import Step


def enter(machine: Machine, step: Step, node: AgentNode) -> None:
    config = node.run_agent
    task_ids = machine.names(step, [config.task_id] if config.task_id else [])
    request = AgentRequest(
        agent=machine.value(step, config.agent),
        task_id=next(iter(task_ids), None),
        output=config.output,
        retry=config.retry,
    )
    machine.wait(step, request, request.agent)
