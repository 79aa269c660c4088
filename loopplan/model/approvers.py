"""Which approvals a member may decide, for themselves or as a delegate. Pure."""

from collections.abc import Collection
from dataclasses import dataclass

from loopplan.base.shapes import Actor
from loopplan.model.directory import Member
from loopplan.model.runs import StepRecord
from loopplan.model.verdict import find_seat


def is_barred(step: StepRecord, member: Member) -> bool:
    """Whoever was excluded at the start stays so, and so does whoever has taken an excluded name since."""
    excluded = {name.strip().casefold() for name in step.approval.exclude}
    is_starter = step.started_by == Actor(type="member", id=member.id)
    return is_starter or member.id in step.barred or any(name.casefold() in excluded for name in member.names())


@dataclass(frozen=True)
class Approver:
    member: Member
    represented: Collection[str] = ()
    """Those who are away, and have made this member their delegate."""

    def seat_in(self, step: StepRecord) -> int | None:
        may_represent = (
            self.represented and step.seats and self.member.role != "guest" and not is_barred(step, self.member)
        )
        return find_seat(step.seats, self.member.id, self.represented if may_represent else ())

    def may_decide(self, step: StepRecord) -> bool:
        return step.status == "waiting" and (seat := self.seat_in(step)) is not None and step.seats[seat].is_open
