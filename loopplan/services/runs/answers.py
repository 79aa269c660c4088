"""Decisions and callbacks. They ride on the same signals that `temporal` sends: the workflow alone picks the winner."""

import secrets
import time
from typing import Literal

from temporalio.common import RawValue
from temporalio.service import RPCError

from loopplan.base.errors import ApiError
from loopplan.base.shapes import Actor
from loopplan.infra.outages import is_missing
from loopplan.infra.payloads import INLINE_SIGNAL_BYTES, json_payload
from loopplan.model.access import Caller
from loopplan.model.messages import (
    CALLBACK,
    DECIDE,
    Answer,
    Callback,
    CallbackSignal,
    DecideSignal,
    Decision,
    Event,
    Fingerprint,
    IgnoredSignal,
    fingerprint,
)
from loopplan.model.runs import StepRecord
from loopplan.model.step_requests import CallbackRequest
from loopplan.model.verdict import Verdict, checked_output, hash_token, judge
from loopplan.services.container import Services
from loopplan.services.runs import reconcile, tokens
from loopplan.services.runs.start import RPC_TIMEOUT
from loopplan.store import steps
from loopplan.store.changes import SWEEP_SECONDS

Outcome = Literal["applied", "replayed", "pending"]
PENDING_AFTER_SECONDS = 10.0


async def answer(services: Services, caller: Caller, run_id: str, step_id: str, given: Answer) -> Outcome:
    caller.require("member", "agent")
    step = await steps.get(services.db, run_id, step_id)
    if not step or step.tenant != caller.tenant:
        raise Verdict.NOT_STARTED.refusal()
    return await _answer(services, step, caller.actor, given)


async def call_back_with_token(services: Services, token: str, run_id: str, step_id: str, given: Callback) -> Outcome:
    step = await steps.get(services.db, run_id, step_id)
    if not (step and step.actor and tokens.is_bearer(services.settings, step, token)):
        raise ApiError(401, "unauthorized", "the token does not belong to this step")
    return await _answer(services, step, step.actor, given)


async def _answer(services: Services, step: StepRecord, actor: Actor, given: Answer) -> Outcome:
    request_id, mark = secrets.token_hex(8), fingerprint(given)
    try:
        verdict = _verdict(step, step.actor == actor, mark)
        if verdict is Verdict.APPLIED:
            if isinstance(given, Callback) and given.output is not None and isinstance(step.request, CallbackRequest):
                checked_output(step.request.output, given.output)
            heard = await _send_and_wait(services, step, given, request_id)
            if not isinstance(heard, StepRecord):
                return heard
            step, verdict = heard, _verdict(heard, True, mark)
        if verdict is not Verdict.REPLAYED:
            raise verdict.refusal(_settled_by(step) if verdict is Verdict.CONFLICT else None)
    except ApiError as refusal:
        await _note(services, step, request_id, "answer.refused", actor, refusal.code, refusal.message)
        raise
    await _note(services, step, request_id, "answer.replayed", actor)
    return "replayed"


def _verdict(step: StepRecord, by_its_actor: bool, mark: Fingerprint) -> Verdict:
    waiting = step.status == "waiting"
    return judge(mark, by_its_actor=by_its_actor, kind=step.request.kind, waiting=waiting, accepted=step.answer)


def _settled_by(step: StepRecord) -> dict[str, object]:
    shown = step.model_dump(mode="json", include={"actor", "port", "closed_at"})
    return shown | {"comment": step.answer and step.answer.comment}


async def _send_and_wait(services: Services, step: StepRecord, given: Answer, request_id: str) -> Outcome | StepRecord:
    """The outcome, or the step if something else has closed it."""
    db, topic = services.db, steps.step_topic(step.run_id, step.step_id)
    with db.changes.listen(topic) as settled, db.changes.listen(steps.applied_topic(request_id)) as applied:
        await send(services, step, given, request_id)
        deadline = time.monotonic() + PENDING_AFTER_SECONDS
        await settled.wait(SWEEP_SECONDS)
    if applied.announced:
        return "applied"

    async def read() -> StepRecord:
        return await steps.get(db, step.run_id, step.step_id) or step

    step = await db.changes.until(topic, read, lambda now: now.status != "waiting", deadline - time.monotonic())
    if step.status == "waiting":
        return "pending"
    return "applied" if step.answer and step.answer.request_id == request_id else step


async def send(services: Services, step: StepRecord, given: Answer, request_id: str | None = None) -> None:
    """Signal an answer in the name of the step's actor."""
    name, model = (DECIDE, DecideSignal) if isinstance(given, Decision) else (CALLBACK, CallbackSignal)
    token = tokens.token_of(services.settings, step)
    signal = model(**dict(given), step_id=step.step_id, token=token, request_id=request_id)
    argument = RawValue(json_payload(signal.model_dump_json(exclude_none=True).encode(), INLINE_SIGNAL_BYTES))
    try:
        await services.temporal.get_workflow_handle(step.run_id).signal(name, argument, rpc_timeout=RPC_TIMEOUT)
    except RPCError as error:
        if not is_missing(error):
            raise
        # The workflow is over. Either its last commit has closed the step, or it was terminated.
        await reconcile.close_if_lost(services, step.run_id)


async def record_ignored_signal(services: Services, run_id: str, ignored: IgnoredSignal) -> None:
    """Say in the run's events why a signal changed nothing."""
    step = await steps.get(services.db, run_id, ignored.step_id) if ignored.step_id else None
    if ignored.fingerprint is None:
        event = Event(type="signal.refused", code="signal.malformed", message=ignored.problem)
    elif step is None:
        event = Event(type="signal.refused", code="step.not_started", message=Verdict.NOT_STARTED.reason)
    else:
        known = ignored.token_hash in (step.token_hash, hash_token(step.spare_token)) if step.spare_token else False
        verdict = _verdict(step, known, ignored.fingerprint)
        code, message = (
            ("callback.output_invalid", ignored.problem) if ignored.problem else (verdict.code, verdict.reason)
        )
        event = Event(
            type="signal.replayed" if verdict is Verdict.REPLAYED else "signal.refused",
            step_id=step.step_id,
            node_id=step.node_id,
            actor=step.actor if known else None,
            code=code,
            message="the token does not belong to this step" if verdict is Verdict.FORBIDDEN else message,
        )
    await services.journal.note(run_id, f"signal {ignored.number}", event)


async def _note(
    services: Services,
    step: StepRecord,
    request_id: str,
    kind: str,
    actor: Actor,
    code: str | None = None,
    message: str | None = None,
) -> None:
    event = Event(type=kind, step_id=step.step_id, node_id=step.node_id, actor=actor, code=code, message=message)
    await services.journal.note(step.run_id, f"request {request_id}", event)
