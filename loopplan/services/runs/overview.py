"""A run, a step and an inbox as a person looks at them. The work is bounded, however large the run."""

import asyncio
from collections import defaultdict
from dataclasses import dataclass

from loopplan.base.errors import not_found
from loopplan.model.access import Caller
from loopplan.model.runs import RunListing, RunRecord, StepRecord, StoredEvent
from loopplan.services.access import access_of, approver_of, visible_run
from loopplan.services.container import Services
from loopplan.services.runs import inbox, queries, step_views
from loopplan.services.runs.progress import RunProgress
from loopplan.services.runs.step_views import StepView
from loopplan.store import events, runs, steps
from loopplan.store.step_lists import StepFilter
from loopplan.store.steps import InboxFilter

EVENTS_PER_LOOK = 10_000
"""How far one look brings a run's progress forward."""
TIMELINE_EVENTS = 50
INBOX_COUNTED = 100
_WAITING_SHOWN = 10
_FAILURES_SHOWN = 5
_WAITING_SHOWN_OF_A_CHILD = 3
_CHILDREN_LOOKED_INTO = 30
_LEAST_PROGRESS_SIZE = 2000


@dataclass(frozen=True)
class Overview:
    run: RunRecord
    events: int
    """How many it has. The progress of a long run may not have counted them all yet."""
    progress: RunProgress
    waiting: list[StepRecord]
    more_waiting: bool
    timeline: list[StoredEvent]


@dataclass(frozen=True)
class InboxGlance:
    count: int
    """Up to INBOX_COUNTED."""
    mark: str
    """Changes when an item comes or goes."""


async def read_overview(services: Services, caller: Caller, run_id: str, through: int | None = None) -> Overview:
    """The timeline ends at the event `through`, or at the latest."""
    before, db = await queries.read_summary(services, caller, run_id), services.db
    # Counted first, so that whoever waits for a later event has seen a record that is at least this new.
    count = await steps.event_count(db, run_id)
    last = min(through or count, count)
    skipped = max(last - TIMELINE_EVENTS, 0)
    run, progress, waiting, timeline = await asyncio.gather(
        runs.get(db, run_id),
        _progress(services, run_id, count),
        steps.first_waiting(db, run_id, _WAITING_SHOWN + 1),
        events.after(db, run_id, skipped, max(last - skipped, 1)),
    )
    if run is None:
        raise not_found("run", run_id)
    if run.status != before.status:
        # It may have ended after the count, and nobody reads the page of a run that has ended again.
        return await read_overview(services, caller, run_id, through)
    return Overview(run, count, progress, waiting[:_WAITING_SHOWN], len(waiting) > _WAITING_SHOWN, timeline)


async def _progress(services: Services, run_id: str, count: int) -> RunProgress:
    """Events never change, so each look goes on from where the one before stopped."""
    progress = keep_progress(services, run_id, services.run_progress.get(run_id) or RunProgress())
    if progress.seq < count:
        progress.count(await events.after(services.db, run_id, progress.seq, EVENTS_PER_LOOK))
    return progress


def keep_progress(services: Services, run_id: str, progress: RunProgress) -> RunProgress:
    return services.run_progress.keep(run_id, progress, _LEAST_PROGRESS_SIZE + progress.size)


async def first_failures(services: Services, caller: Caller, view: Overview) -> list[StepView]:
    if not any(node.counts["failed"] for node in view.progress.nodes.values()):
        return []
    failed = StepFilter(status="failed")
    return (await step_views.list_steps(services, caller, view.run.run_id, failed, None, _FAILURES_SHOWN)).items


async def waiting_in_children(services: Services, caller: Caller, view: Overview) -> dict[str, list[StepRecord]]:
    """By the id of a step that has called a plan: the first steps that wait in that run, or in the runs below it."""
    found: dict[str, list[StepRecord]] = defaultdict(list)
    access = await access_of(services, caller)
    level, room = [(step.step_id, step) for step in view.waiting], _CHILDREN_LOOKED_INTO

    async def waiting_in(run_id: str) -> list[StepRecord]:
        child = await runs.get(services.db, run_id)
        if not child or access.runs.level(child) != "full":
            return []
        return await steps.first_waiting(services.db, run_id, _WAITING_SHOWN_OF_A_CHILD)

    while calls := [(top, child) for top, step in level if (child := step.child_run_id)][:room]:
        room -= len(calls)
        below = await asyncio.gather(*(waiting_in(child) for _, child in calls))
        level = [(top, step) for (top, _), some in zip(calls, below, strict=True) for step in some]
        for top, step in level:
            if not step.child_run_id and len(found[top]) < _WAITING_SHOWN_OF_A_CHILD:
                found[top].append(step)
    return dict(found)


async def read_approval(
    services: Services, caller: Caller, run_id: str, step_id: str, seen: str = "", wait: float = 0
) -> tuple[RunListing, StepRecord]:
    """For those who were asked, and those who read all of the run. With `wait`, waits for a new `mark_of` it."""
    (run, _), db = await visible_run(services, caller, run_id), services.db

    async def read() -> tuple[RunListing, StepRecord]:
        step, access = await steps.get(db, run_id, step_id), await access_of(services, caller)
        if step is None or step.request.kind != "approval" or not access.reads_step(run, step):
            raise not_found("approval", step_id)
        return access.runs.listing(run), step

    topic = steps.step_topic(run_id, step_id)
    return await db.changes.until(topic, read, lambda found: mark_of(found[1]) != seen, wait)


def mark_of(step: StepRecord) -> str:
    """Changes when an approval closes, or its seats, votes or pending answers change."""
    counts = (step.revision, len(step.seats), len(step.undecided), len(step.pending), len(step.refusals))
    return "-".join([step.status, *map(str, counts)])


async def glance_at_inbox(services: Services, caller: Caller, seen: str = "", wait: float = 0) -> InboxGlance:
    """With `wait`, waits so long for the mark to differ from the one that was seen."""
    caller.require("member", "agent")

    async def read() -> InboxGlance:
        if (await approver_of(services, caller)).represented:
            found = await inbox.open_approvals(services, caller, InboxFilter(), None, INBOX_COUNTED)
            newest = [item.client_message_id for item in reversed(found.items)]
        else:
            newest = await steps.newest_in_inbox(services.db, caller.tenant, caller.actor, INBOX_COUNTED)
        return InboxGlance(len(newest), f"{len(newest)}-{''.join(newest[:1])}")

    topic = steps.inbox_topic(caller.tenant, caller.actor)
    return await services.db.changes.until(topic, read, lambda glance: glance.mark != seen, wait)
