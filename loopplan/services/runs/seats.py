"""Who else may come to decide an open approval: by reassignment, escalation or delegation. Pure.

The API asks these functions before it sends a request, so that it can refuse at once. They are asked again when the
run takes the request, in the order of its history, and that is the answer that counts.
"""

from collections.abc import Sequence

from loopplan.base import limits
from loopplan.base.errors import ApiError
from loopplan.base.shapes import Actor
from loopplan.model.approvers import Approver, is_barred
from loopplan.model.directory import Member
from loopplan.model.messages import DecideSignal, Event, Fingerprint, ReassignSignal, Seat, fingerprint
from loopplan.model.runs import LateRefusal, SeatChange, StepRecord
from loopplan.model.verdict import Verdict, find_seat, judge
from loopplan.services.runs.lookups import REMINDER, Directory


def verdict_on(step: StepRecord, answer: Fingerprint, sender: Actor | None, seat: int | None) -> Verdict:
    """For any step that takes answers. An answer to an approval is sent for one seat, and can count in no other."""
    vote = None
    if step.seats:
        found = find_seat(step.seats, sender.id, [step.seats[seat].holder]) if sender and seat is not None else None
        vote = None if found is None else step.seats[found].vote
        sender = sender if vote or (found is not None and found == seat) else None
    elif sender != step.actor:
        sender = None
    return judge(
        answer, by=sender, kind=step.request.kind, waiting=step.status == "waiting", accepted=vote or step.answer
    )


def reassigned(step: StepRecord, number: int, to: Member) -> list[Seat]:
    """The seats once one has been handed over. If `to` has a seat already, the other is simply given up."""
    if not (number < len(step.seats) and step.seats[number].is_open):
        raise ApiError(409, "step.conflict", "this approval has already been decided or reassigned")
    _check_newcomer(step, to)
    seats = list(step.seats)
    seats[number] = seats[number].model_copy(update={"reassigned_to": to.id})
    if find_seat(seats, to.id) is None:
        return [*seats, Seat(holder=to.id)]
    if sum(not seat.reassigned_to for seat in seats) < step.approval.quorum:
        message = f'"{to.id}" is asked already, and without this seat too few would be left for the quorum'
        raise ApiError(422, "approval.already_asked", message)
    return seats


def _check_newcomer(step: StepRecord, member: Member) -> None:
    if is_barred(step, member):
        why = "started the run" if step.started_by == Actor(type="member", id=member.id) else "is excluded"
        raise ApiError(422, "approval.assignee_excluded", f'"{member.id}" {why}, and so cannot decide this approval')
    if len(step.seats) >= limits.SEATS:
        raise ApiError(422, "limit.candidates", f"an approval can be put to at most {limits.SEATS} members in all")


def reassign(step: StepRecord, signal: ReassignSignal, known: Directory) -> SeatChange:
    try:
        seats = reassigned(step, signal.seat, to := known.approver(signal.to))
    except ApiError as refusal:
        return _refused(step, refusal, signal.by, signal.request_id)
    holder = seats[signal.seat].holder
    event = _event(step, "approval.reassigned", actor=signal.by, on_behalf_of=holder, to=to.id, message=signal.reason)
    if step.actor and step.actor.id == holder:
        step = step.model_copy(update={"actor": Actor(type="member", id=to.id)})
    return _with_seats(step, seats, event, known)


def escalate(step: StepRecord, known: Directory) -> SeatChange:
    request = step.approval
    try:
        if request.escalates_to_manager and step.actor:
            to = known.manager(step.actor.id)
        else:
            to = known.approver(request.escalate_to or "")
        _check_newcomer(step, to)
        if find_seat(step.seats, to.id) is not None:
            raise ApiError(422, "approval.already_asked", f'"{to.id}" is asked already')
    except ApiError as refusal:
        return SeatChange(step, [_event(step, "approval.not_escalated", code=refusal.code, message=refusal.message)])
    return _with_seats(step, [*step.seats, Seat(holder=to.id)], _event(step, "approval.escalated", to=to.id), known)


def remind(step: StepRecord, count: int, known: Directory) -> SeatChange:
    nudges = _nudges(step, range(len(step.seats)), known, f"{REMINDER}{count}-")
    return SeatChange(step, [_event(step, "approval.reminded", attempt=count)], nudges)


def admit_delegate(step: StepRecord, signal: DecideSignal, delegate: str, seat: int, known: Directory) -> SeatChange:
    """For a decision whose token has been found to be this delegate's, for this seat."""
    actor, member = Actor(type="member", id=delegate), known.member(delegate)
    holder = known.member(step.seats[seat].holder)
    # A decision that had to wait for a worker keeps the right that its sender had at the time.
    has_waited = any((one.request_id, one.actor) == (signal.request_id, actor) for one in step.pending)
    is_delegate = has_waited or (holder and holder.delegate_at(known.now) == delegate)
    represented = [step.seats[seat].holder] if is_delegate else []
    has_seat = member and Approver(member, represented).seat_in(step) is not None
    if (verdict := verdict_on(step, fingerprint(signal), actor, seat if has_seat else None)) is Verdict.REPLAYED:
        return SeatChange(step, [_event(step, "signal.replayed", actor=actor)])
    if verdict is not Verdict.APPLIED:
        return _refused(step, verdict.refusal(), actor, signal.request_id)
    event = _event(step, "approval.delegated", on_behalf_of=step.seats[seat].holder, to=delegate)
    return SeatChange(step, [event], voter=(delegate, seat))


def refuse_token(step: StepRecord) -> SeatChange:
    message = "the token does not belong to this step"
    return SeatChange(step, [_event(step, "signal.refused", code=Verdict.FORBIDDEN.code, message=message)])


def _refused(step: StepRecord, refusal: ApiError, actor: Actor, request_id: str | None) -> SeatChange:
    event = _event(step, "signal.refused", actor=actor, code=refusal.code, message=refusal.message)
    late = LateRefusal(request_id=request_id, status=refusal.status, code=refusal.code, message=refusal.message)
    return SeatChange(step, [event], refusal=late)


def _with_seats(step: StepRecord, seats: list[Seat], event: Event, known: Directory) -> SeatChange:
    changed = step.model_copy(update={"seats": seats})
    return SeatChange(changed, [event], _nudges(changed, range(len(step.seats), len(seats)), known))


def _nudges(step: StepRecord, numbers: Sequence[int], known: Directory, occasion: str = "") -> list[str]:
    found = {number: known.member(step.seats[number].holder) for number in numbers if step.seats[number].is_open}
    barred = [*step.barred, step.started_by.id if step.started_by else None]
    return known.nudges_for_seats({number: member for number, member in found.items() if member}, barred, occasion)


def _event(step: StepRecord, kind: str, **more: object) -> Event:
    return Event.model_validate({"type": kind, "step_id": step.step_id, "node_id": step.node_id, **more})
