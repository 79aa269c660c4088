"""Plans that an event starts: by a trigger, or as the delivery of an agent's contract."""

from loopplan.base.errors import ApiError
from loopplan.base.shapes import Failure
from loopplan.language.diagnostics import format_path
from loopplan.model import event_values
from loopplan.model.agents import Agent, Delivery
from loopplan.model.messages import RunReply
from loopplan.model.runs import RunRecord
from loopplan.model.state import Outcome, ReplyTo, StateEvent, Wake
from loopplan.model.triggers import Trigger
from loopplan.services.container import Services
from loopplan.services.runs import start
from loopplan.services.runs.start import Origin, RunRequest
from loopplan.services.state import checks, replacement, results
from loopplan.store import runs, wakes

PROCESSED = "Your request has been processed."
"""The summary when the plan has no `reply`. A run can succeed by turning a request down, so it claims no more."""
DECLINED = "Your request was declined."


async def check(services: Services, tenant: str, document: Agent | Trigger, plan: str | None, code: str) -> None:
    """Refuse a contract or a trigger that has mistakes, which may lie in how it fits the plan that it starts."""
    published = await services.plans.find(tenant, plan) if plan else None
    found = checks.mistakes_in(document, lambda _: published.plan.input if published else None)
    if details := [{"path": format_path(path), "message": str(mistake)} for path, mistake in found]:
        raise ApiError(422, code, "; ".join(f"{one['path']}: {one['message']}" for one in details[:5]), details)


async def fire(services: Services, wake: Wake) -> None:
    """Start a trigger's run, or write why it cannot be started."""
    trigger = await services.snapshots.read(Trigger, wake.snapshot)
    try:
        event = await results.event_of(services, wake)
        key = trigger.key and event_values.key_from(trigger.key, event)
        request = RunRequest(plan=trigger.plan, input=event_values.input_from(trigger.input, event), key=key)
        await _start(services, wake, event, request, None)
    except ApiError as refusal:
        await results.refuse(services, wake, refusal)


async def deliver(services: Services, wake: Wake, delivery: Delivery, event: StateEvent, path: str) -> Wake:
    """Start a contract's plan. Its key is the request's path, so a new version of the entry cannot run it twice."""
    request = RunRequest(
        plan=delivery.plan or "",
        input=event_values.input_from(delivery.input, event),
        key=event_values.fitted_key(event.path),
    )
    return await _start(services, wake, event, request, ReplyTo(wake_id=wake.id, attempt=wake.attempt, path=path))


async def report(services: Services, run: RunRecord) -> None:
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
        await results.succeed(services, wake, reply_to.path, envelope, run.run_id, reply if run.error else None)
    elif wake.attempt == reply_to.attempt:
        code = run.error.code if run.error else f"run.{run.status}"
        message = (run.error and run.error.message) or f'the plan "{run.plan}" ended as {run.status}'
        if not reply and cause and cause.port == "rejected":
            reply = RunReply(status="declined", text=DECLINED)
        await results.fail(services, wake, Failure(code=code, message=message), run.run_id, reply)


async def outcome_of(services: Services, tenant: str, agent_id: str, run_id: str) -> Outcome | None:
    """What has come of the request that a run delivers for this agent."""
    run = await runs.get(services.db, run_id)
    reply_to = ReplyTo.model_validate(run.reply_to) if run and run.reply_to else None
    wake = await wakes.get(services.db, reply_to.wake_id) if reply_to else None
    if not (reply_to and wake and wake.subscriber.id == agent_id):
        return None
    return await results.outcome(services, tenant, wake.event_id, agent_id, reply_to.path, 0)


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
    noted = await results.note_run(services, wake, run.run_id)
    await services.backpressure.after_launch(run)
    return noted
