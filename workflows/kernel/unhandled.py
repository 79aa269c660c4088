"""In a list of steps, a port with no handler fails the nearest loop, item or branch around it, or else the run."""

from loopplan.model.messages import Cause, RunError, RunReply, RunResult
from workflows.kernel.machine import Machine
from workflows.kernel.state import Leave, Place
from workflows.steps import branches, for_each, repeat

_LONGEST_MESSAGE = 1000


def error_of(machine: Machine, leave: Leave) -> RunError:
    step = leave.step
    cause = step.cause or Cause(node_id=step.node, step_id=step.id, port=leave.port)
    if cause.step_id != step.id:
        # A loop or a `parallel` has failed because of a step inside it, and its own error says so.
        return RunError(**leave.output["error"], cause=cause)
    message = machine.engine.describe_outcome(cause) + (f": {cause.message}" if cause.message else "")
    return RunError(code=cause.code or leave.port, message=message[:_LONGEST_MESSAGE], cause=cause)


def pass_up(machine: Machine, place: Place, error: RunError, reply: RunReply | None = None) -> None:
    machine.blame(place, error.cause)
    while loop := repeat.around(machine, place):
        if repeat.fail_pass(machine, loop, place, error):
            return None
        place = loop.step.place
    if not place.frame:
        return machine.end(RunResult(status="failed", error=error, reply=reply))
    frame = machine.state.frames[place.frame]
    is_item = machine.plan.nodes[frame.step.node].type == "for_each"
    return (for_each.fail_item if is_item else branches.fail_branch)(machine, frame, place.index, error)
