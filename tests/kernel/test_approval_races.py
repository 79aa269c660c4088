"""Decisions in any order with reassignments, delegations and an escalation, on the real kernel."""

from datetime import UTC, datetime

from hypothesis import event, given, settings
from hypothesis import strategies as st

from loopplan.base.shapes import Actor
from loopplan.model.directory import Away, Member
from loopplan.model.messages import DecideSignal, Lookup, ReassignSignal, Receipt, RunFacts, SeatReply
from loopplan.model.runs import StepRecord
from loopplan.model.verdict import delegate_in, hash_token
from loopplan.services.runs import seats
from loopplan.services.runs.lookups import Directory
from tests.support.ballots import breaches_in
from tests.support.steps import compile_steps
from workflows.kernel.kernel import Kernel
from workflows.kernel.machine import Program

NOW, LATER = datetime(2030, 1, 1, tzinfo=UTC), datetime(2031, 1, 1, tzinfo=UTC)
FIRST, BARRED = ["a", "b", "c"], ["starter", "excluded"]
STARTER = Actor(type="member", id="starter")
PLAN = """
steps:
  - id: vote
    requestApproval:
      {{candidates: {{members: [a, b, c, starter, excluded]}}, quorum: {quorum}, exclude: [excluded], summary: Well}}
    escalate: {{after: PT1H, to: {to}}}
  - return: {{actors: "{{{{ steps.vote.actors }}}}"}}
"""

people, seat_numbers = st.sampled_from([*FIRST, "d", "e", *BARRED]), st.integers(0, 4)
decisions = st.sampled_from(["approved"] * 9 + ["rejected"])
moves = st.one_of(
    st.tuples(st.just("decide"), seat_numbers, decisions),
    st.tuples(st.just("decide_as_delegate"), people, seat_numbers, decisions),
    st.tuples(st.just("stand_in"), people, seat_numbers),
    st.tuples(st.just("reassign"), seat_numbers, people),
    st.tuples(st.just("come_back"), people),
    st.tuples(st.just("escalate")),
)


class Run:
    """Stands where the workflow and the journal do. A seat's token is its number."""

    def __init__(self, quorum, to):
        self.members = {name: Member(id=name) for name in (*FIRST, "d", "e", *BARRED)}
        facts = RunFacts(id="r", tenant="t", plan="p", version=1, key=None, started_by=STARTER, started_at=NOW)
        self.kernel, self.events = Kernel(Program(compile_steps(PLAN.format(quorum=quorum, to=to)).plan), facts, {}), []
        self.settle()

    def settle(self):
        while self.kernel.advance() or self.kernel.has_commit:
            commit, known, lookups, reply = self.kernel.take_commit(), Directory(self.members.values(), NOW), {}, None
            self.events += commit.events
            for opened in commit.opened:
                self.step = StepRecord.model_construct(**dict(opened), started_by=STARTER)
                lookups["vote"] = Lookup(seats=self.seated(known.look_up("r", opened, "starter").seats))
            if request := commit.seat_request:
                change = self.change(self.step.model_copy(update={"seats": request.seats}), request, known)
                self.events += change.events
                reply = SeatReply(seats=self.seated(change.step.seats), voter=change.voter)
            self.kernel.committed(Receipt(at=NOW, lookups=lookups, seat_reply=reply))

    def change(self, step, request, known):
        if request.delegated:
            return seats.admit_delegate(step, request.delegated, *delegate_in(request.delegated.token), known)
        return (
            seats.reassign(step, request.reassignment, known) if request.reassignment else seats.escalate(step, known)
        )

    def seated(self, given):
        self.seats = [seat.model_copy(update={"token_hashes": (hash_token(str(n)),)}) for n, seat in enumerate(given)]
        return self.seats

    def decide(self, token, decision):
        self.kernel.answer(DecideSignal(step_id="vote", token=str(token), decision=decision))

    def decide_as_delegate(self, member, seat, decision):
        self.decide(f"sd_mac.{seat % len(self.seats)}.{member}", decision)

    def stand_in(self, member, seat):
        holder = self.seats[seat % len(self.seats)].holder
        if holder != member:
            self.members[holder] = Member(id=holder, away=Away(until=LATER, delegate=member))
            self.decide_as_delegate(member, seat, "approved")

    def come_back(self, member):
        self.members[member] = Member(id=member)

    def reassign(self, seat, to):
        self.kernel.answer(ReassignSignal(step_id="vote", token="mac", seat=seat, to=to, reason="", by=STARTER))

    def escalate(self):
        if self.kernel.next_timer():
            self.kernel.fire_timer()


@settings(max_examples=300)
@given(st.integers(1, 3), people, st.lists(moves, max_size=25))
def test_one_outcome_wins_nobody_counts_twice_and_nobody_barred_decides(quorum, to, chosen):
    run = Run(quorum, to)
    for name, *arguments in chosen:
        getattr(run, name)(*arguments)
        run.settle()
    for seat in range(len(run.seats)):
        run.decide(seat, "approved")
        run.settle()
    events = [one.model_dump(exclude_none=True) for one in run.events if one.step_id == "vote"]
    for kind in {one["type"] for one in events}:
        event(kind)
    assert list(breaches_in(events, FIRST, BARRED, quorum)) == []
    ending, voters = run.kernel.state.ending, [one["actor"]["id"] for one in events if one["type"] == "answer.applied"]
    assert ending.output == {"actors": voters} if ending.status == "succeeded" else ending.error.code == "rejected"
