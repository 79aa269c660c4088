"""The user's confirmation of a proposal. It is the only way by which a dialogue writes to the state layer."""

from dataclasses import dataclass

from loopplan import clock, jsontext
from loopplan.agents import admission
from loopplan.agents.dialogue import proposals, sessions, wording
from loopplan.agents.dialogue.proposals import Target
from loopplan.agents.dialogue.records import Session, Submission, Turn
from loopplan.directory.access import Caller
from loopplan.errors import Refused
from loopplan.platform import Platform
from loopplan.shapes import JsonObject
from loopplan.state import replacement, results, writing
from loopplan.store import dialogues, state
from loopplan.store.database import Transaction

REASONS = {
    "withdrawn": "this proposal is no longer open, so nothing was submitted",
    "stands": "the earlier request has been approved or acted on, so it stands and nothing new was submitted",
    "changed": "what the agent needs in a request has changed, so nothing was submitted; please ask again",
}


@dataclass(frozen=True, slots=True)
class Confirmed:
    session: Session
    submission: Submission
    response: str


def stale(reason: str) -> Refused:
    return Refused(409, "dialogue_proposal_stale", REASONS[reason], {"reason": reason})


async def confirm(
    platform: Platform, caller: Caller, session_id: str, proposal_id: str, typed: str | None = None
) -> Confirmed:
    """Submit the proposal's values, once. If the user confirmed with a message, it is stored as a turn."""
    db = platform.db
    session = await sessions.own_session(platform, caller, session_id)
    turns = await dialogues.turns(db, session_id)
    phrases = wording.phrases_for([*(turn.text for turn in turns), typed or ""])
    if earlier := session.confirmed_as(proposal_id):
        return Confirmed(session, earlier, phrases.already_submitted)
    sessions.require_live(session)
    if (proposal := session.open_proposal(turns)) is None or proposal.proposal_id != proposal_id:
        raise stale("withdrawn")
    agent = await admission.active_agent(platform, session.tenant, session.agent_id)
    target = await proposals.next_target(platform, session, agent)

    async def work(tx: Transaction) -> Confirmed:
        before = await dialogues.get(db, session.tenant, session_id, tx) or session
        if earlier := before.confirmed_as(proposal_id):
            return Confirmed(before, earlier, phrases.already_submitted)
        sessions.require_live(before)
        if before.proposal_id != proposal_id:
            raise stale("withdrawn")
        if target is None or target.contract.input.problems(proposal.request):
            raise stale("changed")
        value = proposals.stored_value(before, proposal.request)
        if proposal.replaces:
            await _cancel(platform, tx, before, proposal.replaces)
        same = await _same_request(platform, tx, before, value, proposal.replaces)
        submission = same or await _submit(platform, tx, before, target, value)
        response = phrases.already_submitted if same else phrases.submitted
        after, added = before.with_confirmation(proposal, submission, clock.now()), []
        if typed is not None:
            added = [
                Turn(text=typed, response=response, at=clock.now(), submission=submission, request=proposal.request)
            ]
            counts = {"turn_count": after.turn_count + 1, "confirming_turns": after.confirming_turns + 1}
            after = after.model_copy(update=counts)
        await dialogues.update(db, tx, before, after, [*turns, *added])
        return Confirmed(after, submission, response)

    try:
        return await writing.in_turn(platform, session.tenant, [target.path] if target else [], work)
    except Refused as refusal:
        if refusal.code == "dialogue_proposal_stale":
            await dialogues.withdraw_proposal(db, session)
        raise


async def withdraw(platform: Platform, caller: Caller, session_id: str, proposal_id: str) -> None:
    """Turn a proposal down without sending a message."""
    session = await sessions.live_session(platform, caller, session_id)
    if session.proposal_id == proposal_id:
        await dialogues.withdraw_proposal(platform.db, session)


async def _cancel(platform: Platform, tx: Transaction, session: Session, request_id: str) -> None:
    earlier = session.submitted(request_id)
    if not earlier or not await proposals.can_replace(platform, tx, session, request_id):
        raise stale("stands")
    await replacement.cancel(platform, tx, session.tenant, earlier.event_id, session.creator)


async def _same_request(
    platform: Platform, tx: Transaction, session: Session, value: JsonObject, replaces: str | None
) -> Submission | None:
    """A model that proposes a request again must not get it paid twice."""
    replaced = [*session.replaced_by, replaces]
    standing = {one.event_id: one for one in session.submissions if one.request_id not in replaced}
    events, wanted = await state.events_by_id(platform.db, tx, standing), jsontext.digest(value)
    return next((standing[name] for name, event in events.items() if jsontext.digest(event.value) == wanted), None)


async def _submit(
    platform: Platform, tx: Transaction, session: Session, target: Target, value: JsonObject
) -> Submission:
    [receipt] = await writing.stage(platform, tx, session.tenant, session.creator, [writing.Write(target.path, value)])
    return Submission(
        request_id=target.request_id,
        event_id=receipt.event_id,
        result_path=results.output_path(target.contract, session.agent_id, receipt.path, receipt.event_id),
        path=receipt.path,
        version=receipt.version,
    )
