"""Reading runs, their events and scopes' messages. None of this needs a worker or Temporal."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import aclosing
from dataclasses import replace

from loopplan.base.errors import ApiError, not_found
from loopplan.base.shapes import JsonObject, Page
from loopplan.model.access import Caller
from loopplan.model.directory import Scope
from loopplan.model.runs import MessageRecord, RunHead, RunListing, StepRecord, StoredEvent, WaitingStep
from loopplan.model.usage import Usage
from loopplan.services.access import access_of, runs_visible_at, visible_run
from loopplan.services.container import Services
from loopplan.store import directory, events, run_lists, runs, steps, usage
from loopplan.store.changes import SWEEP_SECONDS
from loopplan.store.run_lists import RunFilter


class RunView(RunListing):
    input: JsonObject
    state: JsonObject
    output: JsonObject | None
    waiting: list[WaitingStep]
    usage: Usage | None = None
    """With that of its children. Null for a limited reader."""


async def read_summary(services: Services, caller: Caller, run_id: str) -> RunHead:
    """Only for those who read all of the run."""
    run, level = await visible_run(services, caller, run_id)
    if level != "full":
        raise ApiError(404, "not_found", f'of the run "{run_id}" you may read only its status and your own steps')
    return run


async def read_run(services: Services, caller: Caller, run_id: str, wait: float = 0) -> RunView:
    """With `wait`, waits so long for the run to end."""
    db = services.db

    async def read() -> RunView:
        run = await runs.get(db, run_id)
        if not run or not (level := (visible := await runs_visible_at(services, caller, run)).level(run)):
            raise not_found("run", run_id)
        if level == "full":
            return RunView(**dict(run), waiting=[])
        return RunView(**dict(visible.listing(run)), input={}, state={}, output=None, waiting=[])

    view = await db.changes.until(runs.ended_topic(run_id), read, lambda run: not run.is_open, wait)
    if not view.limited:
        view = view.model_copy(update={"usage": await usage.of_run(db, run_id)})
    if not view.is_open:
        return view
    waiting = await steps.waiting(db, run_id)
    if view.limited:
        own = {step.step_id for step in await own_approvals(services, caller, run_id, ["waiting"])}
        # The error of a delivery that is being retried may be about someone else's channel.
        waiting = [step.model_copy(update={"retry": None}) for step in waiting if step.step_id in own]
    return view.model_copy(update={"waiting": waiting})


async def own_approvals(
    services: Services, caller: Caller, run_id: str, statuses: Sequence[str], most: int | None = None
) -> list[StepRecord]:
    """Without their input."""
    access = await access_of(services, caller)
    own: list[StepRecord] = []
    for status in statuses:
        async with aclosing(steps.approvals(services.db, run_id, status)) as found:
            async for step in found:
                own += [step] if access.is_own(step) else []
                if len(own) == most:
                    return own
    return own


async def list_runs(
    services: Services, caller: Caller, only: RunFilter, cursor: str | None, limit: int
) -> Page[RunListing]:
    caller.require("member", "agent")
    visible = (await access_of(services, caller)).runs
    if only.waiting_on:
        # A match would tell a limited reader of someone else's step.
        visible = replace(visible, asked=visible.asked & {only.waiting_on})
    found = await run_lists.page(services.db, visible, only, cursor, limit)
    return Page(items=[visible.listing(run) for run in found.items], next=found.next)


async def read_events(
    services: Services, caller: Caller, run_id: str, after: int, limit: int, wait: float = 0
) -> Page[StoredEvent]:
    run, db = await read_summary(services, caller, run_id), services.db
    found = await db.changes.until(
        runs.events_topic(run_id), lambda: events.after(db, run_id, after, limit + 1), bool, wait
    )
    await _require_still_reader(services, caller, run)
    return Page(items=found[:limit], next=str(found[limit - 1].seq) if len(found) > limit else None)


async def follow_events(
    services: Services, caller_now: Callable[[], Awaitable[Caller]], run: RunHead, after: int
) -> AsyncIterator[StoredEvent]:
    """A run's events as they come, until it has ended. That may take months, so the caller is checked for each."""
    db = services.db
    while not db.changes.draining:
        with db.changes.listen(runs.events_topic(run.run_id)) as announced:
            # Read before the events, so that none of them can be later than an end that it shows.
            now = await runs.summary(db, run.tenant, run.run_id)
            while found := await events.after(db, run.run_id, after, 500):
                for event in found:
                    await _require_still_reader(services, await caller_now(), run)
                    yield event
                after = found[-1].seq
            if not now or not now.is_open:
                return
            await announced.wait(SWEEP_SECONDS)


async def _require_still_reader(services: Services, caller: Caller, run: RunHead) -> None:
    if (await access_of(services, caller)).runs.level(run) != "full":
        raise not_found("run", run.run_id)


async def read_messages(
    services: Services, caller: Caller, scope_id: str, cursor: str | None, limit: int
) -> Page[MessageRecord]:
    scope = await directory.get(services.db, caller.tenant, Scope, scope_id)
    if not (scope and (await access_of(services, caller)).reads_messages(scope)):
        raise not_found("scope", scope_id)
    return await steps.messages(services.db, caller.tenant, scope_id, cursor, limit)
