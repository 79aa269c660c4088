"""How a wake ends: with a result or an error entry, or by starting a run, whose end then gives one of those."""

from contextlib import suppress
from typing import Literal

from loopplan.base import clock, tracing
from loopplan.base.errors import ApiError, not_found
from loopplan.base.shapes import Actor, Failure, JsonObject
from loopplan.language.diagnostics import format_path
from loopplan.model import event_values, paths
from loopplan.model.agents import Agent, Delivery, StateContract
from loopplan.model.messages import RunReply
from loopplan.model.runs import RunRecord
from loopplan.model.state import Outcome, ReplyTo, StateEvent, Subscriber, Wake, wake_id
from loopplan.model.triggers import Trigger
from loopplan.services.container import Services
from loopplan.services.runs import start
from loopplan.services.runs.start import Origin, RunRequest
from loopplan.services.state import checks, replacement, writer
from loopplan.services.state.writer import Write
from loopplan.store import runs, state, wakes
from loopplan.store.database import Transaction

_LONGEST_MESSAGE = 4000


def path_values(contract: StateContract, agent_id: str, path: str, event_id: str) -> dict[str, str]:
    """What the placeholders of a contract's output path stand for."""
    implied = {"requestId": paths.segments(path)[-1]} | ({"taskId": task} if (task := paths.task_id(path)) else {})
    return implied | paths.bind(contract.input.path, path) | {"agentId": agent_id, "eventId": event_id}


def output_path(contract: StateContract, agent_id: str, path: str, event_id: str) -> str:
    try:
        return paths.fill(contract.output.path, path_values(contract, agent_id, path, event_id))
    except ValueError as error:
        raise ApiError(422, "contract.invalid", f"the request at {path} has no output path: {error}") from None


def error_path(wake: Wake) -> str:
    return f"{wake.namespace}/{wake.subscriber.kind}s/{wake.subscriber.id}/errors/{wake.event_id}"


async def event_of(services: Services, wake: Wake) -> StateEvent:
    if event := await state.event(services.db, wake.tenant, wake.event_id):
        return event
    raise not_found("event", wake.event_id)


async def succeed(
    services: Services,
    wake: Wake,
    path: str,
    output: JsonObject,
    run_id: str | None = None,
    reply: RunReply | None = None,
) -> Wake:
    """Write the result, once. It outranks an error, whichever attempt that came from.

    `reply` marks the answer of a run that ended as failed. Such a run can be run again, so its answer gives way to
    the result of a run that succeeds.
    """

    async def work(tx: Transaction) -> Wake:
        current = await _current(services, tx, wake)
        answered = current.status in ("ready", "handled") and (reply or not current.reply)
        if answered or current.status == "replaced":
            return current
        event_id = await _write(services, tx, wake, Write(path, output))
        changes = {"status": "ready", "error": None, "result_event_id": event_id, "run_id": run_id, "reply": reply}
        return await end(services, tx, current, changes | {"closed_by": None})

    try:
        return await writer.in_turn(services, wake.tenant, [path], work)
    except ApiError as refusal:
        return await fail(services, wake, Failure.of(refusal), run_id)


async def refuse(services: Services, wake: Wake, refusal: ApiError) -> Wake:
    holder = refusal.details["runId"] if refusal.code == "run.duplicate" else None
    return await fail(services, wake, Failure.of(refusal), holder)


async def fail(
    services: Services, wake: Wake, failure: Failure, run_id: str | None = None, reply: RunReply | None = None
) -> Wake:
    """Write the error entry, unless this attempt has ended already."""
    error = Failure(code=failure.code, message=failure.message[:_LONGEST_MESSAGE])

    async def work(tx: Transaction) -> Wake:
        current = await _current(services, tx, wake)
        if not current.open or current.attempt != wake.attempt:
            return current
        await write_error(services, tx, wake, error)
        return await end(services, tx, current, {"status": "failed", "error": error, "run_id": run_id, "reply": reply})

    return await writer.in_turn(services, wake.tenant, [wake.path], work)


async def write_error(services: Services, tx: Transaction, wake: Wake, error: Failure) -> None:
    # Even if the entry is refused, the wake must end, or it would hold up its namespace for ever.
    with suppress(ApiError):
        await _write(services, tx, wake, Write(error_path(wake), error.model_dump(), may_enter_hooks=True))


async def note_run(services: Services, wake: Wake, run_id: str) -> Wake:
    """A trigger is done once its run has started. A plan that delivers keeps the wake open until it reports."""

    async def work(tx: Transaction) -> Wake:
        current = await _current(services, tx, wake)
        if not current.open or current.attempt != wake.attempt:
            return current
        if wake.mode == "trigger":
            return await end(services, tx, current, {"status": "ready", "run_id": run_id})
        running = current.model_copy(update={"status": "started", "run_id": run_id})
        await wakes.replace(services.db, tx, running)
        return running

    return await services.db.transact(work)


async def outcome(
    services: Services, tenant: str, event_id: str, agent_id: str, result_path: str, seconds: float
) -> Outcome:
    """What has come of an event for an agent. While it is pending, wait for so many seconds."""
    db, agent = services.db, Subscriber(kind="agent", id=agent_id)
    name = wake_id(event_id, agent)
    wake = await db.changes.until(
        wakes.topic(event_id), lambda: wakes.get(db, name), lambda found: not (found and found.open), seconds
    )
    if wake is None or wake.tenant != tenant:
        event = await state.event(db, tenant, event_id)
        if reasons := [one.reason for one in (event.skipped if event else ()) if one.subscriber == agent]:
            return Outcome(status="failed", error=reasons[0])
        # The agent has no subscription to this, but it may write the result itself, with its own key.
        topic = state.topic(tenant, paths.namespace(result_path))
        entry = await db.changes.until(topic, lambda: state.entry(db, tenant, result_path), bool, seconds)
        return Outcome(status="ready", output=entry.value) if entry else Outcome(status="pending")
    if wake.result_event_id is None or wake.status == "replaced":
        status: Literal["pending", "failed"] = "pending" if wake.open else "failed"
        return Outcome(status=status, error=wake.error, run_id=wake.run_id, reply=wake.reply)
    # The event and not the entry, which a later result may have replaced.
    written = await state.event(db, tenant, wake.result_event_id)
    return Outcome(
        status="ready", output=written and written.value, run_id=wake.run_id, handled=wake.status == "handled"
    )


async def _current(services: Services, tx: Transaction, wake: Wake) -> Wake:
    return await wakes.get(services.db, wake.id, tx) or wake


async def _write(services: Services, tx: Transaction, wake: Wake, write: Write) -> str:
    actor = Actor(type=wake.subscriber.kind, id=wake.subscriber.id)
    with tracing.continuing(wake.trace):
        [receipt] = await writer.stage(services, tx, wake.tenant, actor, [write], depth=wake.trigger_depth + 1)
    return receipt.event_id


async def end(services: Services, tx: Transaction, wake: Wake, changes: JsonObject) -> Wake:
    ended = wake.model_copy(update=changes | {"ended_at": clock.now()})
    await wakes.replace(services.db, tx, ended)
    return ended


PROCESSED = "Your request has been processed."
"""The summary when the plan has no `reply`. A run can succeed by turning a request down, so it claims no more."""
DECLINED = "Your request was declined."


async def check_references(
    services: Services, tenant: str, document: Agent | Trigger, plan: str | None, code: str
) -> None:
    """Refuse a contract or a trigger that has mistakes, which may lie in how it fits the plan that it starts."""
    published = await services.plans.find(tenant, plan) if plan else None
    found = checks.mistakes_in(document, lambda _: published.plan.input if published else None)
    if details := [{"path": format_path(path), "message": str(mistake)} for path, mistake in found]:
        raise ApiError(422, code, "; ".join(f"{one['path']}: {one['message']}" for one in details[:5]), details)


async def fire_trigger(services: Services, wake: Wake) -> None:
    """Start a trigger's run, or write why it cannot be started."""
    trigger = await services.snapshots.read(Trigger, wake.snapshot)
    with tracing.wake(wake.trace, wake.tenant, wake.subscriber, wake.event_id) as span:
        try:
            event = await event_of(services, wake)
            key = trigger.key and event_values.key_from(trigger.key, event)
            request = RunRequest(plan=trigger.plan, input=event_values.input_from(trigger.input, event), key=key)
            await _start(services, wake, event, request, None)
        except ApiError as refusal:
            span.fail(refusal.code)
            await refuse(services, wake, refusal)


async def deliver_to_plan(services: Services, wake: Wake, delivery: Delivery, event: StateEvent, path: str) -> Wake:
    """Start a contract's plan. Its key is the request's path, so a new version of the entry cannot run it twice."""
    request = RunRequest(
        plan=delivery.plan or "",
        input=event_values.input_from(delivery.input, event),
        key=event_values.fitted_key(event.path),
    )
    return await _start(services, wake, event, request, ReplyTo(wake_id=wake.id, attempt=wake.attempt, path=path))


async def report_run(services: Services, run: RunRecord) -> None:
    """Write the outcome of a run that delivers a request. A repeat changes nothing."""
    if run.reply_to is None:
        return
    reply_to = ReplyTo.model_validate(run.reply_to)
    wake = await wakes.get(services.db, reply_to.wake_id)
    if wake is None:
        return
    cause, reply = run.error.cause if run.error else None, run.reply
    # A failing end that has a reply, and that no failed step led to, is the plan's answer and not a fault.
    if run.status == "succeeded" or (reply and not (cause and cause.code)):
        said = reply or RunReply(status="ok", text=PROCESSED)
        envelope = {"status": said.status, "summary": said.text, "data": run.output or {}}
        await succeed(services, wake, reply_to.path, envelope, run.run_id, reply if run.error else None)
    elif wake.attempt == reply_to.attempt:
        code = run.error.code if run.error else f"run.{run.status}"
        message = (run.error and run.error.message) or f'the plan "{run.plan}" ended as {run.status}'
        if not reply and cause and cause.port == "rejected":
            reply = RunReply(status="declined", text=DECLINED)
        await fail(services, wake, Failure(code=code, message=message), run.run_id, reply)


async def outcome_of_run(services: Services, tenant: str, agent_id: str, run_id: str) -> Outcome | None:
    """What has come of the request that a run delivers for this agent."""
    run = await runs.get(services.db, run_id)
    reply_to = ReplyTo.model_validate(run.reply_to) if run and run.reply_to else None
    wake = await wakes.get(services.db, reply_to.wake_id) if reply_to else None
    if not (reply_to and wake and wake.subscriber.id == agent_id):
        return None
    return await outcome(services, tenant, wake.event_id, agent_id, reply_to.path, 0)


async def _start(
    services: Services, wake: Wake, event: StateEvent, request: RunRequest, reply_to: ReplyTo | None
) -> Wake:
    origin = Origin(
        wake.tenant,
        event.actor,
        idempotency_key=f"{wake.id}:{wake.attempt}",
        trigger_depth=event.trigger_depth,
        reply_to=reply_to.model_dump() if reply_to else None,
    )
    guard = replacement.start_guard(services, wake) if event.from_dialogue else None
    run = await start.record(services, origin, request, guard)
    # Not left to the runs' own outbox, which keeps no order: the wake stays pending until Temporal has the run.
    await start.launch(services, run)
    noted = await note_run(services, wake, run.run_id)
    await services.backpressure.after_launch(run)
    return noted
