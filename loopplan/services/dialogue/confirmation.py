"""The user's confirmation of a proposal. It is the only way by which a dialogue writes to the state layer."""

from dataclasses import dataclass

from loopplan.base import clock, jsontext
from loopplan.base.errors import ApiError
from loopplan.base.shapes import JsonObject
from loopplan.model.access import Caller
from loopplan.model.dialogues import Session, Submission, Turn
from loopplan.services.container import Services
from loopplan.services.dialogue import phrasebook, proposals, sessions
from loopplan.services.dialogue.proposals import Target
from loopplan.services.facades import admission
from loopplan.services.state import replacement, results, writer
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


def stale(reason: str) -> ApiError:
    return ApiError(409, "dialogue_proposal_stale", REASONS[reason], {"reason": reason})


async def confirm(
    services: Services, caller: Caller, session_id: str, proposal_id: str, typed: str | None = None
) -> Confirmed:
    """Submit the proposal's values, once. If the user confirmed with a message, it is stored as a turn."""
    db = services.db
    session = await sessions.own_session(services, caller, session_id)
    turns = await dialogues.turns(db, session_id)
    phrases = phrasebook.phrases_for([*(turn.text for turn in turns), typed or ""])
    if earlier := session.confirmed_as(proposal_id):
        return Confirmed(session, earlier, phrases.already_submitted)
    sessions.require_live(session)
    if (proposal := session.open_proposal(turns)) is None or proposal.proposal_id != proposal_id:
        raise stale("withdrawn")
    agent = await admission.active_agent(services, session.tenant, session.agent_id)
    target = await proposals.next_target(services, session, agent)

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
            await _cancel(services, tx, before, proposal.replaces)
        same = await _same_request(services, tx, before, value, proposal.replaces)
        submission = same or await _submit(services, tx, before, target, value)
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
        return await writer.in_turn(services, session.tenant, [target.path] if target else [], work)
    except ApiError as refusal:
        if refusal.code == "dialogue_proposal_stale":
            await dialogues.withdraw_proposal(db, session)
        raise


async def withdraw(services: Services, caller: Caller, session_id: str, proposal_id: str) -> None:
    """Turn a proposal down without sending a message."""
    session = await sessions.live_session(services, caller, session_id)
    if session.proposal_id == proposal_id:
        await dialogues.withdraw_proposal(services.db, session)


async def _cancel(services: Services, tx: Transaction, session: Session, request_id: str) -> None:
    earlier = session.submitted(request_id)
    if not earlier or not await proposals.can_replace(services, tx, session, request_id):
        raise stale("stands")
    await replacement.cancel(services, tx, session.tenant, earlier.event_id, session.creator)


async def _same_request(
    services: Services, tx: Transaction, session: Session, value: JsonObject, replaces: str | None
) -> Submission | None:
    """A model that proposes a request again must not get it paid twice."""
    replaced = [*session.replaced_by, replaces]
    standing = {one.event_id: one for one in session.submissions if one.request_id not in replaced}
    events, wanted = await state.events_by_id(services.db, tx, standing), jsontext.digest(value)
    return next((standing[name] for name, event in events.items() if jsontext.digest(event.value) == wanted), None)


async def _submit(
    services: Services, tx: Transaction, session: Session, target: Target, value: JsonObject
) -> Submission:
    [receipt] = await writer.stage(services, tx, session.tenant, session.creator, [writer.Write(target.path, value)])
    return Submission(
        request_id=target.request_id,
        event_id=receipt.event_id,
        result_path=results.output_path(target.contract, session.agent_id, receipt.path, receipt.event_id),
        path=receipt.path,
        version=receipt.version,
    )
