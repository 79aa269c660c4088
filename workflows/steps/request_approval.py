"""`request_approval`

An approval has a seat for each member whom it asks, and counts the votes in them. The kernel knows each seat's token,
so it judges a holder's decision by itself. It cannot read the directory or check a MAC, so for a reassignment, a
delegate's decision, an escalation or a reminder it puts a `SeatRequest` in the next commit, and takes no other input
until the receipt has the reply. Every change of seats therefore has one place in the order of the run's answers.
"""

import re
from typing import Any

from loopplan.base import jsontext, limits
from loopplan.base.shapes import Actor, JsonObject
from loopplan.language.fields import conform
from loopplan.language.signatures import MANAGER, StepInfo
from loopplan.language.steps.request_approval import MEMBERS, ApprovalNode, RequestApproval
from loopplan.model.messages import (
    Accepted,
    Cause,
    DecideSignal,
    Lookup,
    ReassignSignal,
    Receipt,
    Seat,
    SeatRequest,
    Signal,
    Vote,
    fingerprint,
)
from loopplan.model.step_requests import ApprovalRequest
from loopplan.model.tool_approvals import ToolApproval
from loopplan.model.verdict import checked_form, delegate_in, hash_token
from workflows.kernel import tool_approvals
from workflows.kernel.machine import EFFORT_OF_A_GROUP, Machine, StepFailed, end_of
from workflows.kernel.state import Ballot, Leave, Step, Waiting

_READS_THE_TIME = re.compile(r"\boutput\b(?!\.(actors?|comment|form)\b)")
_BYTES_PER_SEAT = 200
_NO_MODIFIERS = StepInfo.model_construct()


def enter(machine: Machine, step: Step, node: ApprovalNode) -> None:
    config, modifiers = node.request_approval, modifiers_of(machine, step)
    request = ApprovalRequest(
        **_who_decides(machine, step, config),
        text=machine.text(step, config.summary),
        exclude=machine.names(step, config.exclude),
        form=config.form or {},
        initial=_initial(machine, step, config),
        outcomes=config.outcomes or [],
    )
    machine.wait(step, request, request.text)
    machine.state.waiting[step.id].ballot = Ballot(initial=request.initial)
    if request.initial:
        machine.hold(machine.size_of(request.initial), step)
    machine.begin_delays(modifiers.remind, modifiers.escalate.after if modifiers.escalate else None)


def _who_decides(machine: Machine, step: Step, config: RequestApproval) -> JsonObject:
    def name(text: str) -> str:
        return machine.text(step, text, exact=True).strip()

    who: JsonObject = {}
    if escalate := modifiers_of(machine, step).escalate:
        who = {"escalates_to_manager": True} if escalate.to == MANAGER else {"escalate_to": name(escalate.to)}
    if config.manager_of is not None:
        return who | {"manager_of": name(config.manager_of)}
    if config.candidates is None:
        return who | {"assignee": name(config.assignee or "")}
    machine.add_effort(EFFORT_OF_A_GROUP)
    who |= {"quorum": config.quorum or 1, "allow_starter": bool(config.allow_starter)}
    if config.candidates.members is None:
        return who | {"scope_of_candidates": name(config.candidates.scope or "")}
    members = machine.value(step, config.candidates.members, MEMBERS)
    if len(members) > limits.CANDIDATES:
        raise StepFailed("limit.candidates", f"an approval has at most {limits.CANDIDATES} candidates")
    return who | {"candidates": [member.strip()[: limits.NAME_CHARACTERS + 1] for member in members]}


def _initial(machine: Machine, step: Step, config: RequestApproval) -> JsonObject:
    """A field of the form may begin empty."""
    given = {name: machine.evaluate(step, value) for name, value in (config.initial or {}).items()}
    form = config.form or {}
    return {name: conform(form[name], value, name, machine.meter) for name, value in given.items() if value is not None}


def opened(machine: Machine, waiting: Waiting, lookup: Lookup, receipt: Receipt) -> None:
    assert waiting.ballot
    step, ballot, modifiers = waiting.step, waiting.ballot, modifiers_of(machine, waiting.step)
    ballot.seats = list(lookup.seats)
    # An unchanged approval that a resume opens again keeps its votes.
    ballot.voters = [seat.vote.actor.id for seat in ballot.seats if seat.vote]
    if len(ballot.seats) > 1:
        machine.hold(len(ballot.seats) * _BYTES_PER_SEAT, step)
    if modifiers.remind:
        ballot.reminder_timer = machine.set_timer(end_of(modifiers.remind, receipt), step.id)
    if modifiers.escalate:
        ballot.escalation_timer = machine.set_timer(end_of(modifiers.escalate.after, receipt), step.id)


def ballot_of(waiting: Waiting) -> Ballot:
    """An approval that an earlier release opened has an actor with tokens, which is its one seat."""
    waiting.ballot = waiting.ballot or Ballot()
    if waiting.actor and not waiting.ballot.seats:
        waiting.ballot.seats = [Seat(holder=waiting.actor.id, token_hashes=waiting.token_hashes)]
    return waiting.ballot


def take_signal(machine: Machine, waiting: Waiting, signal: Signal) -> bool:
    """Whether the signal has been dealt with. If not, the step's record is enough to say why it changed nothing."""
    if isinstance(signal, ReassignSignal):
        return _request(machine, waiting, reassignment=signal)
    if not isinstance(signal, DecideSignal):
        return False
    if delegate_in(signal.token):
        _form_of(machine, waiting, signal)
        return _request(machine, waiting, delegated=signal)
    seats, token_hash = ballot_of(waiting).seats, hash_token(signal.token)
    if (
        seat := next((n for n, one in enumerate(seats) if one.is_open and token_hash in one.token_hashes), None)
    ) is None:
        return False
    _vote(machine, waiting, signal, seats[seat].holder, seat)
    return True


def fire_timer(machine: Machine, waiting: Waiting, number: int) -> None:
    ballot = ballot_of(waiting)
    if number == ballot.escalation_timer:
        _request(machine, waiting, escalation=True)
    else:
        ballot.reminders += 1
        machine.begin_delays(modifiers_of(machine, waiting.step).remind)
        _request(machine, waiting, reminder=ballot.reminders)


def _request(machine: Machine, waiting: Waiting, **what: Any) -> bool:
    seats = list(ballot_of(waiting).seats)
    machine.state.batch.seat_request = SeatRequest(step_id=waiting.step.id, seats=seats, **what)
    machine.state.batch.effort += len(seats)
    return True


def take_reply(machine: Machine, waiting: Waiting, request: SeatRequest, receipt: Receipt) -> None:
    if not (reply := receipt.seat_reply):
        return
    ballot, remind = ballot_of(waiting), modifiers_of(machine, waiting.step).remind
    ballot.seats = list(reply.seats)
    for target in reply.nudges:
        machine.add_job("nudge", waiting.step, target, detached=True)
    if request.delegated and reply.voter:
        _vote(machine, waiting, request.delegated, *reply.voter)
    # A calendar that has been removed since ends the reminders, which is no reason to fail the approval.
    if remind and request.reminder and request.reminder < limits.REMINDERS and (at := receipt.end_of(remind)):
        ballot.reminder_timer = machine.set_timer(at, waiting.step.id)


def _vote(machine: Machine, waiting: Waiting, signal: DecideSignal, voter: str, seat: int) -> None:
    step, ballot = waiting.step, ballot_of(waiting)
    config = ballot.of_tool or _config(machine, step)
    form, holder = _form_of(machine, waiting, signal), ballot.seats[seat].holder
    accepted = Accepted(
        actor=Actor(type="member", id=voter),
        fingerprint=fingerprint(signal),
        request_id=signal.request_id,
        comment=signal.comment,
        decision=signal.decision,
        form=None if form is None else jsontext.dumps(form),
    )
    ballot.seats[seat] = ballot.seats[seat].model_copy(update={"vote": accepted})
    ballot.voters.append(voter)
    machine.state.batch.votes.append(Vote(step_id=step.id, seat=seat, holder=holder, accepted=accepted))
    on_behalf_of = holder if holder != voter else None
    machine.record_answer(step, signal, accepted.actor, message=signal.comment, on_behalf_of=on_behalf_of)
    if signal.decision == "approved" and len(ballot.voters) < (config.quorum or 1):
        return
    output: JsonObject = {"actor": voter, "comment": signal.comment or ""}
    if config.candidates:
        output["actors"] = ballot.voters if signal.decision == "approved" else [voter]
    if form is not None:
        machine.size_of(form)
        output["form"] = form
    if ballot.of_tool:
        tool_approvals.decided(machine, step, signal.decision, output, accepted)
        return
    leave(machine, step, signal.decision, output, accepted)
    if _time_is_read(machine, step, signal.decision):
        leaving = machine.state.agenda.pop()
        assert isinstance(leaving, Leave)
        machine.state.batch.awaiting_time = leaving


def leave(machine: Machine, step: Step, port: str, output: JsonObject, accepted: Accepted | None) -> None:
    comment = accepted.comment if accepted else None
    is_outcome = port not in ("approved", "rejected")
    step.cause = Cause(node_id=step.node, step_id=step.id, port=port, message=comment) if is_outcome else None
    machine.finish(step, port, output, accepted)


def _form_of(machine: Machine, waiting: Waiting, signal: DecideSignal) -> JsonObject | None:
    if ballot_of(waiting).of_tool:
        return checked_form(signal, (), {}, {})
    config = _config(machine, waiting.step)
    return checked_form(signal, config.outcomes or (), config.form or {}, ballot_of(waiting).initial)


def _config(machine: Machine, step: Step) -> RequestApproval:
    node = machine.plan.nodes[step.node]
    assert isinstance(node, ApprovalNode)
    return node.request_approval


def modifiers_of(machine: Machine, step: Step) -> StepInfo | ToolApproval:
    """Where any step's `timeout`, `remind` and `escalate` are."""
    if (waiting := machine.state.waiting.get(step.id)) and waiting.ballot and waiting.ballot.of_tool:
        return waiting.ballot.of_tool
    return machine.plan.steps[step.node] if machine.plan.steps else _NO_MODIFIERS


def _time_is_read(machine: Machine, step: Step, port: str) -> bool:
    if machine.plan.steps is not None:
        return bool(machine.plan.steps[step.node].needs_time)
    bindings = machine.plan.routes[step.node][port].bindings.values()
    return any(_READS_THE_TIME.search(value.ref or value.expr or "") for value in bindings)
