"""Where an approval stands for one visitor. All of it comes from the step's record, so an address can be shared."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from api.console.names import Someone
from loopplan.base import jsontext
from loopplan.base.shapes import Actor, JsonObject
from loopplan.model.access import Caller
from loopplan.model.approvers import Approver
from loopplan.model.messages import Accepted, Seat
from loopplan.model.runs import LateRefusal, PendingAnswer, StepRecord


@dataclass(frozen=True)
class LostAnswer:
    """An answer that was stored and then did not count. If it has none of these, the step was withdrawn."""

    reassigned_to: str | None
    decided_by: Actor | None
    refusal: LateRefusal | None


@dataclass(frozen=True)
class ApprovalView:
    step: StepRecord
    caller: Caller
    approver: Approver

    @property
    def may_answer(self) -> bool:
        return self.approver.may_decide(self.step) and not self.stored

    @cached_property
    def seat(self) -> Seat | None:
        """The visitor's own, or the one that they answer for as a delegate."""
        number = self.approver.seat_in(self.step)
        return None if number is None else self.step.seats[number]

    @property
    def vote(self) -> Accepted | None:
        """The visitor's answer that counted."""
        return next((one for one in (self.step.answer, *self.step.votes) if one and self._is_own(one)), None)

    @property
    def stored(self) -> PendingAnswer | None:
        """The visitor's answer that waits for a worker."""
        return next(filter(self._is_own, self.step.unprocessed()), None)

    @property
    def answered_earlier(self) -> list[Actor]:
        """Those whose answers wait for a worker, and will be processed before any that the visitor gives."""
        waiting, own = self.step.unprocessed(), self.stored
        return list(dict.fromkeys(one.actor for one in (waiting[: waiting.index(own)] if own else waiting)))

    @property
    def lost(self) -> LostAnswer | None:
        step, vote = self.step, self.vote
        sent = list(filter(self._is_own, step.pending))
        if not sent or self.stored or vote:
            return None
        seat = Seat(holder="") if sent[-1].seat is None else step.seats[sent[-1].seat]
        winner = seat.vote or step.answer
        refusal = next((one for one in step.refusals if one.request_id == sent[-1].request_id), None)
        return LostAnswer(seat.reassigned_to, winner.actor if winner else None, refusal)

    @property
    def answered_twice(self) -> bool:
        """Two answers that are sent at the same moment can both be stored."""
        vote, sent = self.vote, filter(self._is_own, self.step.pending)
        return vote is not None and any(one.fingerprint != vote.fingerprint for one in sent)

    @property
    def handed_to(self) -> str | None:
        """Who took over the seat that the visitor last held."""
        held = [seat for seat in self.step.seats if seat.holder == self.caller.actor.id]
        return held[-1].reassigned_to if held else None

    @property
    def movable_seats(self) -> list[str]:
        """The holders whose seats the page offers to reassign."""
        holders = self.step.undecided if self.step.status == "waiting" else []
        if self.caller.role == "admin":
            return holders
        return [] if self.step.approval.is_for_a_group else [name for name in holders if name == self.caller.actor.id]

    @property
    def approvals(self) -> int:
        return sum(vote.decision == "approved" for vote in self.step.votes)

    @cached_property
    def decided_form(self) -> JsonObject | None:
        answer = self.step.answer
        return jsontext.loads(answer.form) if answer and answer.form else None

    @property
    def changed_fields(self) -> list[str]:
        request, decided = self.step.approval, self.decided_form or {}
        return [
            name
            for name, field in request.form.items()
            if decided.get(name) != request.initial.get(name, field.default)
        ]

    def people(self) -> Iterator[Someone | None]:
        step = self.step
        yield from (step.actor, step.withdrawal.by if step.withdrawal else None)
        yield from (seat.holder for seat in step.seats)
        yield from (one.actor for one in (step.answer, *step.votes) if one)
        yield from (one.actor for one in step.pending)

    def _is_own(self, answer: Accepted | PendingAnswer) -> bool:
        return answer.actor == self.caller.actor
