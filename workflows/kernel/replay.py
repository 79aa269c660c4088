"""How a resumed or migrated run takes its steps' results from the records of its earlier executions.

Such a run begins its plan again. When it reaches a step that has a record, it does not open the step. It asks, in its
next commit, whether the recorded request is the same, and the receipt brings the recorded result if so. Results are
fed to the run in their original order, so that every race ends as it did before.

While any result remains to be fed, every other step that the run reaches is deferred: the kernel knows it as waiting,
but nothing is stored or sent. It may be about to lose a race again. Only once the results have run out are the
deferred steps opened.

Most of this happens before the run's workflow is started, in a dry run that reads all the records at once and opens
nothing. The workflow then begins from the dry run's state. It looks up only those steps that come after one that had to
be done anew.
"""

import heapq
from itertools import islice

from loopplan.language.times import format_timestamp
from loopplan.model.messages import Receipt, Recorded, SoughtStep, StepOpened
from loopplan.model.step_requests import ApprovalRequest, TimerRequest
from loopplan.model.verdict import only_declared
from workflows.kernel.machine import EFFORT_OF_A_GROUP, EFFORT_PER_COMMIT, Machine
from workflows.kernel.state import Batch, Replay, Step
from workflows.kernel.unsafe_effects import force_required, unaccounted_for
from workflows.steps import request_approval

_OPENED_AT_ONCE = 200


def go_on(machine: Machine, replay: Replay) -> bool:
    """For a run with nothing else to do: feed it a result, or open deferred steps. Says whether it did."""
    batch = machine.state.batch
    hold_back(machine, replay)
    if replay.results:
        # A step that is still being sought may have a result from before this one, unless both are of one commit.
        if batch.sought and replay.results[0][0][0] != batch.replayed_commit:
            return False
        (batch.replayed_commit, _), step_id, recorded = heapq.heappop(replay.results)
        if step := machine.open_step(step_id):
            _reuse(machine, step, recorded)
        return True
    if not replay.deferred or replay.is_dry_run or batch.sought or batch.opens_deferred or batch.migration:
        return False
    _open_deferred(machine, replay)
    return True


def hold_back(machine: Machine, replay: Replay) -> None:
    """Take the steps that must not be opened yet out of the next commit. Fail the run if they must never be."""
    batch = machine.state.batch
    if not (reached := [*batch.opened, *batch.timeouts]):
        return
    is_replaying = replay.results or batch.sought or (replay.deferred and not batch.opens_deferred)
    if not (replay.is_dry_run or is_replaying or any(step_id in replay.reusable for step_id in reached)):
        return
    for step_id in filter(machine.open_step, reached):
        opened = replay.deferred[step_id] = batch.opened.get(step_id)
        if step_id in replay.reusable:
            batch.sought[step_id] = SoughtStep(step_id=step_id, opened=opened, has_timeout=step_id in batch.timeouts)
    batch.opened, batch.timeouts = {}, {}


def check_effects(machine: Machine, replay: Replay) -> None:
    """Just before a commit: stop the run if what it is about to open could repeat an unsafe effect."""
    opened = machine.state.batch.opened
    if opened and replay.unsafe and (step_ids := unaccounted_for(machine, replay, opened)):
        machine.fail_run(force_required(step_ids).failure, None)


def take_results(replay: Replay, committed: Batch, receipt: Receipt) -> None:
    for step_id in filter(receipt.recorded.__contains__, committed.sought):
        del replay.reusable[step_id]
        if recorded := receipt.recorded[step_id]:
            heapq.heappush(replay.results, (recorded.turn, step_id, recorded))


def _reuse(machine: Machine, step: Step, recorded: Recorded) -> None:
    waiting = machine.state.waiting.get(step.id)
    machine.record("step.reused", step)
    if recorded.port == "failed":
        machine.complete(step, None, recorded.error)
    elif recorded.port == "timed_out" or not waiting:
        machine.finish(step, "timed_out")
    elif waiting.kind == "approval":
        output = (recorded.output or {}) | {"decidedAt": format_timestamp(recorded.at)}
        request_approval.leave(machine, step, recorded.port, output, recorded.answer)
    else:
        declared = machine.output_fields(step)
        machine.complete(step, recorded.output if declared is None else only_declared(declared, recorded.output), None)


def _open_deferred(machine: Machine, replay: Replay) -> None:
    batch = machine.state.batch
    batch.opens_deferred = True
    for step_id in list(islice(replay.deferred, _OPENED_AT_ONCE)):
        step, opened = machine.open_step(step_id), replay.deferred.pop(step_id)
        assert step is not None
        if opened:
            _reopen(machine, opened)
        info = request_approval.modifiers_of(machine, step)
        machine.begin_delays(info.timeout, info.remind, info.escalate.after if info.escalate else None)
        batch.timeouts |= {step_id: info.timeout} if info.timeout else {}
        batch.effort += 1
        if batch.effort >= EFFORT_PER_COMMIT:
            break


def _reopen(machine: Machine, opened: StepOpened) -> None:
    machine.state.batch.opened[opened.step_id] = opened
    machine.size_of(opened)
    if isinstance(opened.request, TimerRequest):
        machine.begin_delays(opened.request.until, opened.request.timeout)
    elif isinstance(opened.request, ApprovalRequest) and opened.request.is_for_a_group:
        machine.add_effort(EFFORT_OF_A_GROUP)
