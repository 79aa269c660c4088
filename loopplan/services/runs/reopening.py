"""What a commit needs to know of a run's earlier executions, and of the child runs that it starts or resumes."""

from loopplan.base import jsontext, limits
from loopplan.base.shapes import Actor, Failure
from loopplan.model.messages import Commit, Lookup, Recorded, StepOpened
from loopplan.model.runs import StepRecord, child_run_id, with_revision
from loopplan.model.step_requests import ChildRunRequest, request_digest
from loopplan.services.container import Services
from loopplan.services.runs.lookups import Directory, can_be_asked
from loopplan.store import past_steps, runs
from loopplan.store.commits import LookedUp
from loopplan.store.database import Document

_RECORDED_BYTES = 4 * limits.MIB
"""Of the results in one receipt, which is stored in one document."""
_BUSY = Failure(
    code="run.busy", message="its child run is still undoing its steps; resume this run once that has ended"
)


async def earlier_records(services: Services, commit: Commit) -> dict[str, Document]:
    if not (commit.reopens and commit.opened):
        return {}
    return await past_steps.earlier(services.db, commit.run_id, [opened.step_id for opened in commit.opened])


async def recorded_results(services: Services, commit: Commit) -> dict[str, Recorded | None]:
    step_ids = [sought.step_id for sought in commit.sought]
    past = await past_steps.load(services.db, commit.run_id, step_ids, execution=commit.execution)
    results: dict[str, Recorded | None] = {}
    size = 0
    for sought in commit.sought:
        if size < _RECORDED_BYTES:
            step = past.get(sought.step_id)
            results[sought.step_id] = result = step.result_for(sought) if step and step.is_reusable else None
            size += jsontext.size(result)
    return results


def reopen(earlier: StepRecord, opened: StepOpened, lookup: Lookup, known: Directory, record: Document) -> Lookup:
    """A step that asks the same again keeps its idempotency key and its tokens, and an approval its seats and votes.

    `record` is given what the step's new record must hold.
    """
    is_same = request_digest(earlier.request, earlier.input) == request_digest(opened.request, opened.input)
    # An undo that has completed now has another effect to reverse. One that has not is still owed for the same one.
    is_spent_undo = bool(earlier.undo_execution) and earlier.port == "completed"
    is_same &= not (earlier.undone or is_spent_undo)
    if is_same and earlier.seats:
        holders = list(map(known.member, earlier.undecided))
        is_same = earlier.status == "fenced" and all(holder and can_be_asked(holder) for holder in holders)
    record["revision"] = earlier.revision + (not is_same)
    if is_same and earlier.seats:
        record |= {"seat_spares": earlier.seat_spares, "actor": earlier.actor}
        open_seats = {
            n: holder for n, seat in enumerate(earlier.seats) if seat.is_open and (holder := known.member(seat.holder))
        }
        barred = [*earlier.barred, earlier.started_by.id if earlier.started_by else None]
        nudges = known.nudges_for_seats(open_seats, barred, f"opening{earlier.opening + 1}-")
        lookup = Lookup(seats=earlier.seats, nudges=nudges)
    # Resuming the child of a call that has been reversed would reuse all its steps, and so do nothing.
    record["child_opening"] = earlier.opening + 1 if earlier.reversed or is_spent_undo else earlier.child_opening
    if isinstance(opened.request, ChildRunRequest):
        call = with_revision(opened.step_id, record["child_opening"])
        lookup = Lookup(actor=Actor(type="run", id=child_run_id(opened.request.plan, earlier.run_id, call)))
    return lookup.model_copy(update={"opening": earlier.opening + 1})


async def look_up_children(services: Services, write: LookedUp) -> None:
    children: dict[str, str] = {}
    for opened in write.commit.opened:
        if isinstance(request := opened.request, ChildRunRequest) and (actor := write.lookups[opened.step_id].actor):
            children[actor.id] = opened.step_id
            if (await services.plans.get(write.commit.tenant, request.plan, request.version)).plan.has_undo:
                write.children_with_undo.add(opened.step_id)
    for child in await runs.summaries(services.db, children) if children and write.commit.reopens else ():
        write.children_to_resume.add(child.run_id)
        if child.is_open:
            write.lookups[children[child.run_id]] = Lookup(error=_BUSY)
