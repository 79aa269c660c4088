"""Handing an open approval, or all of a member's, to someone else."""

import asyncio
import secrets
from typing import Annotated, Literal

from pydantic import Field, StringConstraints

from loopplan.base.errors import ApiError, forbidden
from loopplan.base.shapes import Actor, Model, Name, StrictModel
from loopplan.model.access import Caller
from loopplan.model.directory import Label, Member
from loopplan.model.messages import REASSIGN, ReassignSignal
from loopplan.model.runs import StepRecord
from loopplan.model.verdict import Verdict
from loopplan.services.container import Services
from loopplan.services.runs import answers, seats, tokens
from loopplan.services.runs.answers import Outcome
from loopplan.services.runs.resolver import with_directory
from loopplan.store import steps

_AT_ONCE = 20


class Handover(StrictModel):
    to: Label
    reason: Annotated[str, StringConstraints(max_length=10_000)] = ""


class Reassignment(Handover):
    from_: Annotated[Name | None, Field(alias="from", description="Whose seat, if several members are asked")] = None


class RefusedStep(Model):
    run_id: str
    step_id: str
    code: str
    message: str


class HandedOver(Model):
    outcome: Literal["applied", "pending"]
    reassigned: int
    refused: list[RefusedStep]


async def reassign(services: Services, caller: Caller, run_id: str, step_id: str, wanted: Reassignment) -> Outcome:
    caller.require("member")
    step = await steps.get(services.db, run_id, step_id)
    if not step or step.tenant != caller.tenant:
        raise Verdict.NOT_STARTED.refusal()
    if caller.role != "admin" and not step.has_asked(caller.actor):
        raise forbidden("only an approval's assignee or an admin may reassign it")
    if not step.seats:
        raise ApiError(422, "step.wrong_kind", "only an approval can be reassigned")
    to = await _approver(services, caller.tenant, wanted.to)
    holder = wanted.from_ or _whose_seat(caller, step)
    _check_right(caller, step, holder)
    last_held = next((seat for seat in reversed(step.seats) if seat.holder == holder), None)
    if last_held and to.id in (last_held.reassigned_to, holder):
        return "replayed"
    signal = _signal(services, caller, step, holder, to, wanted.reason)
    await answers.send_signal(services, run_id, REASSIGN, signal)

    revision = step.revision

    def is_over(now: StepRecord) -> bool:
        is_refused = any(refusal.request_id == signal.request_id for refusal in now.refusals)
        return is_refused or now.revision != revision or now.status != "waiting" or not now.seats[signal.seat].is_open

    step = await answers.wait_for_step(services, step, is_over, answers.PENDING_AFTER_SECONDS)
    if step.revision != revision:
        raise answers.changed(step)
    if step.seats[signal.seat].reassigned_to == to.id:
        return "applied"
    answers.raise_if_refused(step, signal.request_id)
    _check_open(step, signal.seat, to)
    return "pending"


async def hand_over(
    services: Services, caller: Caller, member: str, wanted: Handover, *, all_or_none: bool = False
) -> HandedOver:
    """Reassign all of a member's open approvals. That also works for a member who has been removed."""
    caller.require("member")
    if caller.role != "admin" and caller.actor.id != member:
        raise forbidden("only an admin may reassign another member's approvals")
    db, to = services.db, await _approver(services, caller.tenant, wanted.to)
    if to.id == member:
        raise ApiError(422, "request.invalid", f'the approvals are already with "{member}"')
    signals: dict[tuple[str, str], ReassignSignal] = {}
    refused: list[RefusedStep] = []
    at_once = asyncio.Semaphore(_AT_ONCE)

    async def prepare(run_id: str, step_id: str) -> None:
        async with at_once:
            step = await steps.if_waiting(db, run_id, step_id)
        try:
            if step and member in step.undecided:
                _check_right(caller, step, member)
                signals[run_id, step_id] = _signal(services, caller, step, member, to, wanted.reason)
        except ApiError as error:
            refused.append(RefusedStep(run_id=run_id, step_id=step_id, code=error.code, message=error.message))

    async def send(run_id: str, signal: ReassignSignal) -> None:
        async with at_once:
            await answers.send_signal(services, run_id, REASSIGN, signal)

    async def still_held() -> set[tuple[str, str]]:
        return signals.keys() & await steps.open_approvals(db, caller.tenant, member)

    await asyncio.gather(*(prepare(*step) for step in await steps.open_approvals(db, caller.tenant, member)))
    if refused and all_or_none:
        message = f"{len(refused)} of the open approvals cannot be reassigned, so none was: {refused[0].message}"
        raise ApiError(422, refused[0].code, message, [one.model_dump() for one in refused[:100]])
    await asyncio.gather(*(send(run_id, signal) for (run_id, _), signal in signals.items()))
    topic = steps.inbox_topic(caller.tenant, Actor(type="member", id=member))
    left = await db.changes.until(topic, still_held, lambda held: not held, answers.PENDING_AFTER_SECONDS)
    return HandedOver(outcome="pending" if left else "applied", reassigned=len(signals), refused=refused)


async def _approver(services: Services, tenant: str, name: str) -> Member:
    return await with_directory(services, tenant, [name], lambda known: known.approver(name))


def _whose_seat(caller: Caller, step: StepRecord) -> str:
    if caller.role != "admin":
        return caller.actor.id
    if step.actor:
        return step.actor.id
    if len(step.undecided) == 1 or step.status != "waiting":
        return (step.undecided or [step.seats[0].holder])[0]
    raise ApiError(422, "request.invalid", f'say with "from" whose seat it is: {", ".join(step.undecided[:20])}')


def _check_right(caller: Caller, step: StepRecord, holder: str) -> None:
    if caller.role != "admin" and step.approval.is_for_a_group:
        raise forbidden("only an admin may reassign a seat in a group")
    if caller.role != "admin" and holder != caller.actor.id:
        raise forbidden("only an admin may reassign another member's approval")


def _check_open(step: StepRecord, seat: int, to: Member) -> None:
    if step.status != "waiting":
        raise (Verdict.CONFLICT if step.answer else Verdict.FENCED).refusal()
    seats.reassigned(step, seat, to)


def _signal(
    services: Services, caller: Caller, step: StepRecord, holder: str, to: Member, reason: str
) -> ReassignSignal:
    """Raises whatever refusal the run would give as things stand."""
    held = (number for number, seat in enumerate(step.seats) if seat.holder == holder and not seat.reassigned_to)
    if (seat := next(held, None)) is None:
        status, code = (422, "request.invalid") if caller.role == "admin" else (403, "forbidden")
        raise ApiError(status, code, f'the approval is not asking "{holder}"')
    _check_open(step, seat, to)
    settings = services.settings
    signal = ReassignSignal(
        step_id=step.step_id,
        token="unsigned",
        request_id=secrets.token_hex(8),
        credential=tokens.sign_credential(settings, step.run_id, step.step_id, caller.actor, caller.credential),
        seat=seat,
        to=to.id,
        reason=reason,
        by=caller.actor,
    )
    return signal.model_copy(update={"token": tokens.token_of_reassignment(settings, step, signal)})
