"""`condition`"""

from loopplan.language.steps.condition import ConditionNode
from workflows.kernel.machine import Machine
from workflows.kernel.state import Step


def enter(machine: Machine, step: Step, node: ConditionNode) -> None:
    machine.finish(step, next((case.port for case in node.condition.cases if machine.test(step, case.when)), "default"))
