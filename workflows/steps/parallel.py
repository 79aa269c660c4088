"""`parallel`"""

from loopplan.language.steps.parallel import ParallelNode
from workflows.kernel.machine import Machine
from workflows.kernel.state import Step
from workflows.steps import join


def enter(machine: Machine, step: Step, node: ParallelNode) -> None:
    join.fork(machine, step, node.parallel.branches, len(node.parallel.branches))
