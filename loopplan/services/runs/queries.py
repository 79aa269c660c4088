"""Reading runs, their events, inboxes and scopes' messages. None of this needs a worker or Temporal."""

from collections.abc import AsyncIterator

from loopplan.base.errors import forbidden, not_found
from loopplan.base.shapes import JsonObject, Model, Page
from loopplan.model.access import Caller
from loopplan.model.directory import Scope
from loopplan.model.messages import Status
from loopplan.model.runs import MessageRecord, RunSummary, StoredEvent, WaitingStep
from loopplan.services.container import Services
from loopplan.store import directory, events, runs, steps
from loopplan.store.changes import SWEEP_SECONDS


class RunView(RunSummary):
    input: JsonObject
    state: JsonObject
    output: JsonObject | None
    waiting: list[WaitingStep]


class RunFilter(Model):
    plan: str | None = None
    status: Status | None = None
    key: str | None = None
    waiting_on: str | None = None


def _check_reader(caller: Caller, run: RunSummary) -> None:
    if caller.role == "agent" and not run.belongs_to(caller.actor):
        raise forbidden("an agent reads only the runs that it started")


async def read_summary(services: Services, caller: Caller, run_id: str) -> RunSummary:
    caller.require("member", "agent")
    if not (run := await runs.summary(services.db, caller.tenant, run_id)):
        raise not_found("run", run_id)
    _check_reader(caller, run)
    return run


async def read_run(services: Services, caller: Caller, run_id: str, wait: float = 0) -> RunView:
    """With `wait`, waits so long for the run to end."""
    caller.require("member", "agent")
    db = services.db

    async def read() -> RunView:
        run = await runs.get(db, run_id)
        if not run or run.tenant != caller.tenant:
            raise not_found("run", run_id)
        _check_reader(caller, run)
        return RunView(**dict(run), waiting=[])

    view = await db.changes.until(runs.ended_topic(run_id), read, lambda run: run.status != "running", wait)
    return view if view.status != "running" else view.model_copy(update={"waiting": await steps.waiting(db, run_id)})


async def list_runs(
    services: Services, caller: Caller, only: RunFilter, cursor: str | None, limit: int
) -> Page[RunSummary]:
    caller.require("member", "agent")
    equal = {name: value for name, value in only.model_dump(exclude={"waiting_on"}).items() if value}
    if caller.role == "agent":
        equal["starter"] = str(caller.actor)
    among = await steps.runs_waiting_on(services.db, caller.tenant, only.waiting_on) if only.waiting_on else None
    return await runs.page(services.db, caller.tenant, equal, among, cursor, limit)


async def read_events(
    services: Services, caller: Caller, run_id: str, after: int, limit: int, wait: float = 0
) -> Page[StoredEvent]:
    await read_summary(services, caller, run_id)
    db = services.db
    found = await db.changes.until(
        runs.events_topic(run_id), lambda: events.after(db, run_id, after, limit + 1), bool, wait
    )
    return Page(items=found[:limit], next=str(found[limit - 1].seq) if len(found) > limit else None)


async def follow_events(services: Services, tenant: str, run_id: str, after: int) -> AsyncIterator[StoredEvent]:
    """A run's events as they come, until it has ended. The caller has been through `read_summary`."""
    db = services.db
    while not db.changes.draining:
        with db.changes.listen(runs.events_topic(run_id)) as announced:
            # Read before the events, so that none of them can be later than an end that it shows.
            run = await runs.summary(db, tenant, run_id)
            while found := await events.after(db, run_id, after, 500):
                for event in found:
                    yield event
                after = found[-1].seq
            if not run or run.status != "running":
                return
            await announced.wait(SWEEP_SECONDS)


async def read_messages(
    services: Services, caller: Caller, scope_id: str, cursor: str | None, limit: int
) -> Page[MessageRecord]:
    caller.require("member", "agent")
    if not (scope := await directory.get(services.db, caller.tenant, Scope, scope_id)):
        raise not_found("scope", scope_id)
    if caller.role == "agent" and caller.actor.id not in scope.agents:
        raise forbidden("an agent reads only the scopes that it belongs to")
    return await steps.messages(services.db, caller.tenant, scope_id, cursor, limit)
