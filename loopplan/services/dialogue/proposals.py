"""Proposals: a model draws a request up, and the server submits it once the user has confirmed it."""

import secrets
from dataclasses import dataclass

from loopplan.agents.runtime import Tool
from loopplan.base import clock, jsontext
from loopplan.base.errors import ApiError
from loopplan.base.shapes import JsonObject
from loopplan.model import paths
from loopplan.model.access import Caller
from loopplan.model.agents import Agent, StateContract, without_platform_keys
from loopplan.model.dialogues import Proposal, Session, Submission, Turn
from loopplan.model.visibility import Access
from loopplan.services.access import access_of
from loopplan.services.container import Services
from loopplan.services.dialogue import phrasebook, sessions
from loopplan.services.dialogue.phrasebook import Phrases
from loopplan.services.dialogue.requests import UserRequest
from loopplan.services.facades import tasks
from loopplan.services.state import contracts, replacement, results, writer
from loopplan.store import dialogues, state
from loopplan.store.database import Transaction

_PURPOSE = "Show the user a request to confirm. Nothing is submitted until they confirm it themselves."
_REPLACES = {"type": "string", "description": "The requestId of an earlier request that this one amends and cancels."}


@dataclass(frozen=True, slots=True)
class Target:
    """Where the session's next request goes, and the contract that it must fit."""

    contract: StateContract
    request_id: str
    path: str


async def next_target(services: Services, session: Session, agent: Agent) -> Target | None:
    """None unless there is a task and a contract, and the contract's paths can be made from what a dialogue knows."""
    if session.task_id is None or (contract := await contracts.in_force(services, session.tenant, agent)) is None:
        return None
    request_id = session.session_id + (f"-{len(session.submissions) + 1}" if session.submissions else "")
    known = {"taskId": session.task_id, "requestId": request_id, "agentId": agent.id}
    try:
        path = paths.fill(contract.input.path, known)
        results.output_path(contract, agent.id, path, "event")
    except (ValueError, ApiError):
        return None
    return Target(contract, request_id, path)


def stored_value(session: Session, request: JsonObject) -> JsonObject:
    return request | {"conversation_id": session.session_id, "confirmed_by": session.creator.id}


async def can_replace(services: Services, tx: Transaction, session: Session, request_id: str) -> bool:
    if (earlier := session.submitted(request_id)) is None or request_id in session.replaced_by:
        return False
    event = (await state.events_by_id(services.db, tx, [earlier.event_id])).get(earlier.event_id)
    return event is not None and await replacement.can_cancel(services, tx, session.tenant, event, session.agent_id)


class Proposer:
    """Holds the proposal that the model makes in one turn, until the turn is stored."""

    def __init__(
        self, services: Services, session: Session, target: Target, earlier: list[UserRequest], phrases: Phrases
    ) -> None:
        self.proposal: Proposal | None = None
        self._amendment_refused = False
        self._services, self._session, self._target, self._phrases = services, session, target, phrases
        self._standing = {one.submission.request_id: one for one in earlier if one.stage != "replaced"}
        self._schema = {"properties": {}, **target.contract.input.request_schema(), "type": "object"}
        self._replaces = "replaces"
        # A request may have a field of its own by that name.
        while self._replaces in self._schema["properties"]:
            self._replaces += "_request"

    def tool(self) -> Tool:
        properties = self._schema["properties"] | ({self._replaces: _REPLACES} if self._standing else {})
        return Tool("submit_request", _PURPOSE, self._schema | {"properties": properties}, self._propose, self._check)

    def closing_paragraphs(self) -> list[str]:
        """What the server adds to the model's reply. The user must hear of a refused amendment, whatever that says."""
        refused = [self._phrases.stands] if self._amendment_refused else []
        return refused + ([self.proposal.text] if self.proposal else [])

    def _request_in(self, arguments: JsonObject) -> JsonObject:
        return {name: value for name, value in without_platform_keys(arguments).items() if name != self._replaces}

    def _check(self, arguments: JsonObject) -> str | None:
        return self._target.contract.input.problems(self._request_in(arguments))

    async def _propose(self, arguments: JsonObject) -> JsonObject:
        if self.proposal:
            raise ValueError("only one request can be proposed in a turn; propose this one after the user has answered")
        request, replaces = self._request_in(arguments), arguments.get(self._replaces) or None
        jsontext.check_size(stored_value(self._session, request), "the request")
        wanted = jsontext.digest(request)
        same = next((one for one in self._standing.values() if jsontext.digest(one.request) == wanted), None)
        if same and same.stage == "failed":
            # Asking again replaces the failed request, so that a redrive cannot serve it a second time.
            replaces = replaces or same.submission.request_id
        elif same and replaces == same.submission.request_id:
            raise ValueError("these are the values that the request already has, so there is nothing to amend")
        replaced = await self._replaceable(replaces) if replaces else None
        for request_id, other in self._standing.items():
            # The contract's path has no {requestId}, so a new request would overwrite the other one.
            # A run that has given its answer keeps the path as its business key, so it blocks a replacement too.
            blocks = other is not replaced or (other.status == "ready" and other.run_id)
            if blocks and other.submission.path == self._target.path:
                raise ValueError(f"this agent takes one request for a task, and the user has submitted {request_id}")
        earlier = (replaced.submission.request_id, replaced.request) if replaced else None
        self.proposal = Proposal(
            proposal_id=f"proposal_{secrets.token_hex(12)}",
            request=request,
            replaces=replaces,
            text=self._phrases.proposal(request, earlier, others=bool(self._standing) and not same),
        )
        note = "Nothing is submitted yet. After your reply the user is shown these values, and how to confirm them."
        return {"status": "awaiting_confirmation", "note": note}

    async def _replaceable(self, request_id: object) -> UserRequest:
        if not isinstance(request_id, str) or request_id not in self._standing:
            known = ", ".join(self._standing) or "none"
            raise ValueError(f"`{self._replaces}` must be the id of a request of this chat; there are: {known}")
        if not await self._services.db.transact(lambda tx: can_replace(self._services, tx, self._session, request_id)):
            self._amendment_refused = True
            raise ValueError("that request has been approved or acted on, so it stands and cannot be changed")
        return self._standing[request_id]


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
    agent = await tasks.active_agent(services, session.tenant, session.agent_id)
    target, access = await next_target(services, session, agent), await access_of(services, caller)

    async def work(tx: Transaction) -> Confirmed:
        before = await dialogues.get(db, session.tenant, session_id, tx) or session
        if earlier := before.confirmed_as(proposal_id):
            return Confirmed(before, earlier, phrases.already_submitted)
        sessions.require_live(before)
        if before.proposal_id != proposal_id:
            raise stale("withdrawn")
        if target is None or target.contract.input.problems(proposal.request):
            raise stale("changed")
        value = stored_value(before, proposal.request)
        if proposal.replaces:
            await _cancel(services, tx, before, proposal.replaces)
        same = await _same_request(services, tx, before, value, proposal.replaces)
        submission = same or await _submit(services, tx, access, before, target, value)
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
    if not earlier or not await can_replace(services, tx, session, request_id):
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
    services: Services, tx: Transaction, access: Access, session: Session, target: Target, value: JsonObject
) -> Submission:
    write = writer.Write(target.path, value)
    [receipt] = await writer.stage(services, tx, session.tenant, session.creator, [write], access=access)
    return Submission(
        request_id=target.request_id,
        event_id=receipt.event_id,
        result_path=results.output_path(target.contract, session.agent_id, receipt.path, receipt.event_id),
        path=receipt.path,
        version=receipt.version,
    )
