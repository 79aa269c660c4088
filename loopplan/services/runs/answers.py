"""Decisions and callbacks. They ride on the same signals that `temporal` sends: the workflow alone picks the winner."""

import secrets
from collections.abc import Callable
from contextlib import suppress
from typing import Literal

from temporalio.common import RawValue
from temporalio.service import RPCError

from loopplan.base import clock
from loopplan.base.errors import ApiError
from loopplan.base.shapes import Actor
from loopplan.infra.outages import is_missing
from loopplan.infra.payloads import INLINE_SIGNAL_BYTES, json_payload
from loopplan.model.access import Caller, Credential
from loopplan.model.messages import (
    CALLBACK,
    DECIDE,
    Addressed,
    Answer,
    Callback,
    CallbackSignal,
    DecideSignal,
    Decision,
    DecisionRequest,
    Event,
    IgnoredSignal,
    MigrateSignal,
    fingerprint,
)
from loopplan.model.runs import UNDO_MARK, PendingAnswer, StepRecord, with_revision
from loopplan.model.step_requests import ApprovalRequest, CallbackRequest
from loopplan.model.verdict import Verdict, checked_form, checked_output, hash_token
from loopplan.services.access import approver_of
from loopplan.services.container import Services
from loopplan.services.runs import reconcile, tokens
from loopplan.services.runs.seats import verdict_on
from loopplan.services.runs.start import RPC_TIMEOUT
from loopplan.store import steps, traces

Outcome = Literal["applied", "replayed", "pending"]
PENDING_AFTER_SECONDS = 10.0
_NOTED_AFTER_SECONDS = 1.0
"""An answer that takes longer is noted on its step, so that its sender cannot unknowingly send another."""


async def answer(services: Services, caller: Caller, run_id: str, step_id: str, given: Answer) -> Outcome:
    caller.require("member", "agent")
    step = await steps.get(services.db, run_id, step_id)
    if not step or step.tenant != caller.tenant:
        raise Verdict.NOT_STARTED.refusal()
    seat = (await approver_of(services, caller)).seat_in(step) if caller.actor.type == "member" else None
    return await _Request(services, step, caller.actor, caller.credential, seat, given).answer()


async def call_back_with_token(services: Services, token: str, run_id: str, step_id: str, given: Callback) -> Outcome:
    step = await steps.get(services.db, run_id, step_id)
    if step and any(hash_token(token) in seat.token_hashes for seat in step.seats):
        raise Verdict.WRONG_KIND.refusal()
    if not (step and step.actor and tokens.is_bearer(services.settings, step, token)):
        raise ApiError(401, "unauthorized", "the token does not belong to this step")
    return await _Request(services, step, step.actor, Credential(type="token"), None, given).answer()


class _Request:
    """One attempt to answer a step through the API."""

    def __init__(
        self,
        services: Services,
        step: StepRecord,
        actor: Actor,
        credential: Credential | None,
        seat: int | None,
        given: Answer,
    ) -> None:
        self._services, self._step, self._seat, self._given = services, step, seat, given
        self._actor, self._credential = actor, credential
        self._id, self._fingerprint = secrets.token_hex(8), fingerprint(given)

    async def answer(self) -> Outcome:
        await traces.link_to_step(self._services.db, self._step)
        try:
            outcome = await self._send_and_wait() if self._check() is Verdict.APPLIED else "replayed"
        except ApiError as refusal:
            # Someone who was never asked is noted once, so that they cannot fill the run's events.
            key = (
                f"stranger {self._step.step_id} {self._actor.type} {self._actor.id}" if refusal.status == 403 else None
            )
            await self._note("answer.refused", refusal.code, refusal.message, key)
            raise
        if outcome != "applied":
            await self._note(f"answer.{outcome}")
        return outcome

    def _verdict(self, step: StepRecord) -> Verdict:
        if step.revision != self._step.revision:
            return Verdict.FENCED
        return verdict_on(step, self._fingerprint, self._actor, self._seat)

    def _check(self) -> Verdict:
        """Refuse at once what the workflow would refuse."""
        step, given, request = self._step, self._given, self._step.request
        if (verdict := self._verdict(step)) is not Verdict.APPLIED:
            return _unless_refused(verdict, step)
        if isinstance(given, Callback) and given.output is not None and isinstance(request, CallbackRequest):
            checked_output(request.output, given.output)
        if isinstance(given, Decision) and isinstance(request, ApprovalRequest):
            self._check_revision(given)
            if given.form and not request.form:
                raise ApiError(422, "approval.form_invalid", "this approval has no form")
            checked_form(given, request.outcomes, request.form, request.initial)
        return verdict

    async def _check_no_other_is_pending(self) -> None:
        earlier = [one.fingerprint for one in self._step.unprocessed() if one.actor == self._actor]
        if earlier and self._fingerprint not in earlier and not await self._was_sent_before():
            message = "you have already given another answer, which is stored and will be processed first"
            raise ApiError(409, Verdict.CONFLICT.code, message)

    async def _was_sent_before(self) -> bool:
        """An API may have died between signalling this very answer and noting it. Then it may still win."""
        temporal, (name, model) = self._services.temporal, _signal_for(self._given)
        handle = temporal.get_workflow_handle(self._step.workflow_id)
        async for event in handle.fetch_history_events(rpc_timeout=RPC_TIMEOUT):
            if (sent := event.workflow_execution_signaled_event_attributes).signal_name == name:
                # Anyone with access to Temporal can send a malformed signal.
                with suppress(ValueError, RuntimeError):
                    [signal] = await temporal.data_converter.decode(sent.input.payloads, [model])
                    if signal.token == self._address().token and fingerprint(signal) == self._fingerprint:
                        return True
        return False

    def _check_revision(self, given: Decision) -> None:
        """A page that was left open must not approve words that its reader never saw."""
        revision, token = (given.revision, given.token) if isinstance(given, DecisionRequest) else (None, None)
        has_token = token is not None and hash_token(token) == hash_token(self._address().token)
        must_name_it = self._step.revision > 1 and given.decision != "rejected" and not has_token
        if revision != self._step.revision and (revision or must_name_it):
            raise changed(self._step)

    async def _send_and_wait(self) -> Outcome:
        await self._check_no_other_is_pending()
        services, step, sent_at = self._services, self._step, clock.now()
        changes, topic = services.db.changes, steps.step_topic(step.run_id, step.step_id)
        with changes.listen(topic) as news, changes.listen(steps.applied_topic(self._id)) as applied:
            await send(services, step, self._given, self._address())
            await news.wait(_NOTED_AFTER_SECONDS)
        if applied.announced:
            return "applied"
        if not self._is_over(step := await wait_for_step(services, step, self._is_over, 0)):
            decision = self._given.decision if isinstance(self._given, Decision) else None
            about = {"request_id": self._id, "actor": self._actor, "fingerprint": self._fingerprint}
            await steps.note_pending(
                services.db, step, PendingAnswer(**about, decision=decision, seat=self._seat, sent_at=sent_at)
            )
            step = await wait_for_step(services, step, self._is_over, PENDING_AFTER_SECONDS - _NOTED_AFTER_SECONDS)
        if any(one and one.request_id == self._id for one in (step.answer, *step.votes)):
            return "applied"
        if step.revision != self._step.revision:
            raise changed(step)
        raise_if_refused(step, self._id)
        return "pending" if _unless_refused(self._verdict(step), step) is Verdict.APPLIED else "replayed"

    def _is_over(self, step: StepRecord) -> bool:
        return self._verdict(step) is not Verdict.APPLIED or any(one.request_id == self._id for one in step.refusals)

    def _address(self) -> Addressed:
        settings, step, actor = self._services.settings, self._step, self._actor
        token = (
            tokens.token_of(settings, step)
            if self._seat is None
            else tokens.token_of_voter(settings, step, actor, self._seat)
        )
        credential = tokens.sign_credential(settings, step.run_id, step.step_id, actor, self._credential)
        return Addressed(step_id=step.step_id, token=token, request_id=self._id, credential=credential)

    async def _note(
        self, kind: str, code: str | None = None, message: str | None = None, key: str | None = None
    ) -> None:
        step, sender = self._step, {"actor": self._actor, "credential": self._credential}
        event = Event(type=kind, step_id=step.step_id, node_id=step.node_id, code=code, message=message, **sender)
        await self._services.journal.note(step.run_id, key or f"request {self._id}", event)


def _unless_refused(verdict: Verdict, step: StepRecord) -> Verdict:
    if verdict in (Verdict.APPLIED, Verdict.REPLAYED):
        return verdict
    if verdict is Verdict.CONFLICT and step.answer:
        settled = step.model_dump(mode="json", include={"port", "closed_at"})
        raise verdict.refusal(settled | step.answer.model_dump(mode="json", include={"actor", "comment"}))
    if verdict is Verdict.FENCED and step.withdrawal and step.withdrawal.code == "step.changed":
        raise ApiError(409, step.withdrawal.code, step.withdrawal.message)
    raise verdict.refusal(step.withdrawal.model_dump() if verdict is Verdict.FENCED and step.withdrawal else None)


def changed(step: StepRecord) -> ApiError:
    message = f"this approval has changed and is now at revision {step.revision}: read it again, and name that revision"
    return ApiError(409, "step.changed", message, {"revision": step.revision})


def raise_if_refused(step: StepRecord, request_id: str | None) -> None:
    for refusal in step.refusals:
        if refusal.request_id == request_id:
            raise ApiError(refusal.status, refusal.code, refusal.message)


async def wait_for_step(
    services: Services, step: StepRecord, is_over: Callable[[StepRecord], bool], seconds: float
) -> StepRecord:
    async def read() -> StepRecord:
        return await steps.get(services.db, step.run_id, step.step_id) or step

    return await services.db.changes.until(steps.step_topic(step.run_id, step.step_id), read, is_over, seconds)


def _signal_for(given: Answer) -> tuple[str, type[DecideSignal | CallbackSignal]]:
    return (DECIDE, DecideSignal) if isinstance(given, Decision) else (CALLBACK, CallbackSignal)


async def send(services: Services, step: StepRecord, given: Answer, address: Addressed | None = None) -> None:
    """Signal an answer, by default in the name of the step's actor."""
    name, model = _signal_for(given)
    address = address or Addressed(step_id=step.step_id, token=tokens.token_of(services.settings, step))
    fields = {name: value for name, value in given if name != "revision"}
    await send_signal(services, step.workflow_id, name, model(**fields | dict(address)))


async def send_signal(services: Services, workflow_id: str, name: str, signal: Addressed | MigrateSignal) -> None:
    argument = RawValue(json_payload(signal.model_dump_json(exclude_none=True).encode(), INLINE_SIGNAL_BYTES))
    try:
        await services.temporal.get_workflow_handle(workflow_id).signal(name, argument, rpc_timeout=RPC_TIMEOUT)
    except RPCError as error:
        if not is_missing(error):
            raise
        # The workflow is over. Either its last commit has closed the step, or it was terminated.
        await reconcile.close_if_lost(services, workflow_id.partition(UNDO_MARK)[0])


async def record_ignored_signal(services: Services, run_id: str, execution: int, ignored: IgnoredSignal) -> None:
    """Say in the run's events why a signal changed nothing."""
    step = await steps.get(services.db, run_id, ignored.step_id) if ignored.step_id else None
    if ignored.fingerprint is None:
        event = Event(type="signal.refused", code=ignored.code or "signal.malformed", message=ignored.problem)
    elif step is None:
        event = Event(type="signal.refused", code="step.not_started", message=Verdict.NOT_STARTED.reason)
    else:
        sender, seat = _sender_of(services, step, ignored)
        verdict = verdict_on(step, ignored.fingerprint, sender, seat)
        code, message = verdict.code, verdict.reason
        if verdict is Verdict.FORBIDDEN:
            message = "the token does not belong to this step" + (" any more" if sender else "")
        elif ignored.problem:
            code, message = ignored.code or "callback.output_invalid", ignored.problem
        kind = "signal.replayed" if code == Verdict.REPLAYED.code else "signal.refused"
        event = Event(type=kind, step_id=step.step_id, node_id=step.node_id, actor=sender, code=code, message=message)
    await services.journal.note(run_id, with_revision(f"signal {ignored.number}", execution), event)


def _sender_of(services: Services, step: StepRecord, ignored: IgnoredSignal) -> tuple[Actor | None, int | None]:
    """Whose token a signal had, and for which seat."""
    if not step.seats:
        known = step.spare_token and ignored.token_hash in (step.token_hash, hash_token(step.spare_token))
        return step.actor if known else None, None
    if ignored.delegate and tokens.is_of_delegate(services.settings, step, ignored.token_hash, *ignored.delegate):
        return Actor(type="member", id=ignored.delegate[0]), ignored.delegate[1]
    for number, seat in enumerate(step.seats):
        if ignored.token_hash in seat.token_hashes:
            return Actor(type="member", id=seat.holder), number
    return None, None
