"""`parallel` in a list of steps. Its branches begin as those of a graph's `parallel` do."""

from loopplan.language.steps.branches import BranchesNode
from loopplan.model.messages import RunError
from workflows.kernel.machine import Machine
from workflows.kernel.state import Frame, Place, Step


def enter(machine: Machine, step: Step, node: BranchesNode) -> None:
    frame = machine.open_frame(step)
    frame.items, frame.at_once = node.branches.names, len(node.branches.names)
    machine.spawn(frame)


def end_branch(machine: Machine, frame: Frame, node: BranchesNode, place: Place) -> None:
    frame.counted[frame.items[place.index]] = None
    if len(frame.counted) == node.branches.needed:
        machine.finish(frame.step, "completed", {"finished": list(frame.counted)})


def fail_branch(machine: Machine, frame: Frame, index: int, error: RunError) -> None:
    node = machine.plan.nodes[frame.step.node]
    assert isinstance(node, BranchesNode)
    frame.failures[index] = error
    if len(frame.items) - len(frame.failures) < node.branches.needed:
        summary = f"{len(frame.failures)} of {len(frame.items)} branches failed"
        machine.fail_because_of(frame.step, list(frame.failures.values()), summary, {"finished": list(frame.counted)})
