"""Cancelling a request that its requester has replaced, and making sure that it never runs afterwards.

A replacement races with everything that moves the request on, and MongoDB decides each race, because both sides write
the same document. Starting a run, handing the request to an agent, writing its result and marking it as handled all
write the wake. An approval, or any other step, is stored by a commit that writes its run. A facade writes its wake or
its run before it calls an outside tool. The replacement writes every wake of the request and cancels every run that is
still going. So either it sees what happened and gives up, or it commits first and the other side finds the wake
replaced or the run cancelled.
"""

from collections.abc import Sequence

from loopplan.base.errors import ApiError
from loopplan.base.shapes import Actor, Failure
from loopplan.model import event_values
from loopplan.model.messages import RunError, RunResult
from loopplan.model.runs import RunRecord
from loopplan.model.state import ReplyTo, StateEvent, Subscriber, Wake
from loopplan.services.container import Services
from loopplan.services.state import results
from loopplan.store import run_ends, runs, state, wakes
from loopplan.store.database import Transaction

REPLACED = Failure(code="request.replaced", message="the request was replaced by a later one")
_UNDELIVERED = ("declined", "needs_input", "not_applicable")


def replaced() -> ApiError:
    return ApiError(409, REPLACED.code, REPLACED.message)


async def can_cancel(services: Services, tx: Transaction, tenant: str, event: StateEvent, agent_id: str) -> bool:
    """Whether nobody has approved the request or acted on it, among all the subscribers that it woke."""
    agent = Subscriber(kind="agent", id=agent_id)
    if agent not in (*event.woke, *(one.subscriber for one in event.skipped)):
        # Whoever serves this request reads it from the state layer by themselves, so there is no way to stop them.
        return False
    found = await wakes.of_event(services.db, tenant, event.event_id, tx)
    return not any([await _acted_on(services, tx, wake) for wake in found])


async def cancel(services: Services, tx: Transaction, tenant: str, event_id: str, by: Actor) -> None:
    """End the request's wakes and cancel its runs. Ask `can_cancel` first, in the same transaction."""
    ending = RunResult(status="cancelled", error=RunError(code=REPLACED.code, message=REPLACED.message))
    for wake in await wakes.of_event(services.db, tenant, event_id, tx):
        run_ids = await _runs_of(services, tx, wake)
        for run_id in run_ids:
            await run_ends.close_in(services.db, tx, run_id, ending, by)
        if wake.open:
            await results.write_error(services, tx, wake, REPLACED)
        changes = {"status": "replaced", "error": REPLACED, "reply": None, "closed_by": by, "run_ids": run_ids}
        await results.end(services, tx, wake, changes)


async def _acted_on(services: Services, tx: Transaction, wake: Wake) -> bool:
    db = services.db
    if wake.handed_out or wake.status == "handled":
        return True
    if wake.mode == "plan" and wake.error and wake.error.code == "run.duplicate":
        # Another version of the entry is being delivered, and cancelling this one would not stop it.
        return True
    if wake.result_event_id and wake.mode in ("local-skill", "supplier-attached"):
        written = (await state.events_by_id(db, tx, [wake.result_event_id])).get(wake.result_event_id)
        if written is None or written.value.get("status") not in _UNDELIVERED:
            return True
    if not (run_ids := await _runs_of(services, tx, wake)):
        return False
    return await run_ends.are_irreversible(db, tx, run_ids) or any(
        [await runs.has_handed_out_work(db, run_id) for run_id in run_ids]
    )


async def _runs_of(services: Services, tx: Transaction, wake: Wake) -> list[str]:
    by_key = await run_ends.delivering(services.db, tx, wake.tenant, event_values.fitted_key(wake.path), wake.id)
    return list(dict.fromkeys([*wake.own_runs, *by_key]))


async def is_open(services: Services, wake: Wake) -> bool:
    """Asked just before the model is called, so that a replaced request costs nothing more."""
    current = await wakes.get(services.db, wake.id)
    return current is not None and current.open


def start_guard(services: Services, wake: Wake) -> runs.Guard:
    """Refuses to store the wake's run if the request has been replaced. Otherwise it lists the run on the wake."""

    async def guard(tx: Transaction, run: RunRecord) -> None:
        current = await wakes.get(services.db, wake.id, tx)
        if current and current.status == "replaced":
            raise replaced()
        await wakes.add_run(services.db, tx, wake, run.run_id)

    return guard


def resume_guard(services: Services) -> runs.Guard:
    """Like a rerun, but refused if the run's request has been redriven, since another run then serves it."""
    as_a_rerun = rerun_guard(services)

    async def guard(tx: Transaction, run: RunRecord) -> None:
        reply_to = ReplyTo.model_validate(run.reply_to) if run.reply_to else None
        wake = await (
            wakes.get(services.db, reply_to.wake_id, tx) if reply_to else wakes.of_run(services.db, tx, run.run_id)
        )
        has_later_run = wake and (wake.status == "pending" or wake.own_runs[-1:] != [run.run_id])
        if wake and (reply_to.attempt != wake.attempt if reply_to else has_later_run):
            raise ApiError(
                409, "run.not_resumable", "the run's request has been redriven, so another run has taken over"
            )
        await as_a_rerun(tx, run.model_copy(update={"rerun_of": run.run_id}))

    return guard


def rerun_guard(services: Services) -> runs.Guard:
    """Refuses to store the rerun of a replaced request's run. Otherwise the request's result is pending again."""
    db = services.db

    async def guard(tx: Transaction, run: RunRecord) -> None:
        reply_to = ReplyTo.model_validate(run.reply_to) if run.reply_to else None
        wake = await (wakes.get(db, reply_to.wake_id, tx) if reply_to else wakes.of_run(db, tx, run.rerun_of or ""))
        if wake is None:
            return
        await still_current(services, tx, await results.event_of(services, wake), [wake])
        changes: dict[str, object] = {"run_ids": list(dict.fromkeys([*wake.own_runs, run.run_id]))}
        if reply_to and reply_to.attempt == wake.attempt and wake.status in ("failed", "dismissed"):
            changes |= dict.fromkeys(("error", "reply", "ended_at", "closed_by"))
            changes |= {"status": "started", "run_id": run.run_id}
        await wakes.replace(db, tx, wake.model_copy(update=changes))

    return guard


async def still_current(services: Services, tx: Transaction, event: StateEvent, found: Sequence[Wake]) -> list[Wake]:
    """Those of an event's wakes that may run again. Refuses if there were some and none is left."""
    if not found:
        return []
    latest = (await state.versions(services.db, tx, found[0].tenant, [event.path]))[event.path]
    if current := [wake for wake in found if not is_superseded(wake, event.version, latest)]:
        return current
    raise replaced()


def is_superseded(wake: Wake, version: int, latest: int) -> bool:
    """To a contract an entry is a request, so a later version replaces it. To a trigger each write counts by itself."""
    return wake.status == "replaced" or (version != latest and wake.mode != "trigger")
