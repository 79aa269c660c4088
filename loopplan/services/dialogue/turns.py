"""One turn of a dialogue: admitted first, so that a refusal is a plain error, and then run as a task of its own."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from typing import Annotated

from pydantic import StringConstraints

from loopplan.agents import prompts
from loopplan.agents.calls import Message, estimate_tokens, tool_call_ids
from loopplan.agents.runtime import AgentRuntime, Delta, Listener, Run, ToolUse
from loopplan.agents.slots import Lease
from loopplan.base import clock, jsontext, tracing
from loopplan.base.errors import ApiError
from loopplan.model.a2a import address_of
from loopplan.model.access import Caller
from loopplan.model.agents import Agent
from loopplan.model.dialogues import HistoryUse, Session, Turn, TurnResult
from loopplan.model.usage import Spender
from loopplan.services.container import Services
from loopplan.services.dialogue import phrasebook, proposals, requests
from loopplan.services.dialogue.external import ExternalTurn
from loopplan.services.dialogue.proposals import Proposer, next_target
from loopplan.services.dialogue.sessions import live_session, session_closed
from loopplan.services.facades import tasks, tools
from loopplan.services.usage.meter import UsageMeter
from loopplan.store import dialogues
from loopplan.store.database import StoreError, Transaction
from loopplan.store.leases import Claim

Text = Annotated[str, StringConstraints(pattern=r"\S", max_length=32_000)]


@dataclass(frozen=True, slots=True)
class Partner:
    """The other side of one turn."""

    prepare: Callable[[list[Message]], Run]
    """Makes the run from the recent messages."""
    answer: Callable[[Run, Listener | None], Awaitable[None]]
    proposer: Proposer | None = None


async def begin_turn(
    services: Services, caller: Caller, session_id: str, text: str, *, stream: bool, shown: str | None = None
) -> "ActiveTurn | ConfirmingTurn":
    """The caller must `abandon` the turn when its client has gone.

    A client that knows which proposal its user is looking at names it in `shown`, and then confirms no other.
    """
    session = await live_session(services, caller, session_id)
    if session.proposal_id and phrasebook.is_confirmation(text):
        proposal_id = session.proposal_id if shown is None else shown
        return ConfirmingTurn(await proposals.confirm(services, caller, session_id, proposal_id, text))
    # Before anything can go wrong: a user who says "no, wait" has withdrawn the proposal even if the model then fails.
    await _withdraw_for_turn(services, caller, session)
    agent = await tasks.active_agent(services, session.tenant, session.agent_id)
    async with AsyncExitStack() as held:
        await take(services, caller, session, held)
        # Read again, because another turn may have ended before the lease was taken, and may have made a proposal.
        session = await _withdraw_for_turn(services, caller, await live_session(services, caller, session_id))
        earlier = await dialogues.turns(services.db, session_id) if session.turn_count else []
        # A session that was opened as local never goes outside, whatever becomes of the profile.
        if session.runtime == "external" and agent.dialogue_url:
            turn = ExternalTurn(services, session, address_of(agent, agent.dialogue_url))
            partner = Partner(lambda messages: Run(messages, session.budget.turn), turn.answer)
        else:
            partner = await _facade_partner(services, caller, session, agent, earlier, text)
        return ActiveTurn(services, held, session, earlier, text, partner, stream)


async def _withdraw_for_turn(services: Services, caller: Caller, session: Session) -> Session:
    """A message that the budget refuses leaves the proposal open, because the model could not make it again."""
    if refusal := session.why_no_turn():
        if session.awaits_confirmation:
            message = f'{refusal.message}. Your proposal is still open, and is submitted only if you reply "confirm"'
            raise ApiError(refusal.status, refusal.code, message)
        raise refusal
    if session.proposal_id is None:
        return session
    await dialogues.withdraw_proposal(services.db, session)
    # A confirmation may have been stored just before the withdrawal.
    return await live_session(services, caller, session.session_id)


async def _facade_partner(
    services: Services, caller: Caller, session: Session, agent: Agent, earlier: list[Turn], text: str
) -> Partner:
    facade = await tasks.admit(services, session.tenant, agent)
    submitted = await requests.of_session(services, caller, session)
    rules, offered, proposer = [facade.persona, prompts.CONVERSE], [], None
    if facade.model.takes_tools:
        offered = await tools.whitelisted(services, session.tenant, agent, session.task_id, partner=caller)
        if target := await next_target(services, session, agent):
            phrases = phrasebook.phrases_for([*(turn.text for turn in earlier), text])
            proposer = Proposer(services, session, target, submitted, phrases)
            offered.append(proposer.tool())
            rules.append(prompts.SUBMIT)
    if agent.state_contract and not proposer:
        rules.append(prompts.CANNOT_SUBMIT)
    if submitted:
        told = {"request", "stage", "message"}
        listed = [{"requestId": one.submission.request_id} | one.model_dump(include=told) for one in submitted]
        rules.append(prompts.submitted_requests(listed))
    last = next((turn.proposal for turn in reversed(earlier) if turn.proposal), None)
    if last and last.proposal_id not in session.confirmed:
        rules.append(prompts.withdrawn_proposal(last.request))

    def prepare(messages: list[Message]) -> Run:
        return Run([prompts.system(*rules), *messages], session.budget.turn, offered)

    meter = UsageMeter(services, facade.model, Spender(session.tenant, agent.id), waits=False)
    runtime = AgentRuntime(facade.model, services.metrics.recorder(session.tenant), meter)
    return Partner(prepare, tracing.as_agent(session.agent_id, runtime.run_stream), proposer)


def _result(session: Session, turn: Turn, use: HistoryUse) -> TurnResult:
    state = {"turn_count": session.turn_count, "status": session.status, "done": session.done}
    return TurnResult.model_validate(dict(turn, session_id=session.session_id, history=use, **state))


class ConfirmingTurn:
    """The user's message confirmed a proposal. No model is called, and the turn is over before its stream begins."""

    def __init__(self, confirmed: proposals.Confirmed) -> None:
        self.session = confirmed.session
        turn = Turn(text="", response=confirmed.response, at=clock.now(), submission=confirmed.submission)
        self.task: asyncio.Future[TurnResult] = asyncio.Future()
        nothing_sent = HistoryUse(kept_messages=0, omitted_messages=0, estimated_tokens=0)
        self.task.set_result(_result(self.session, turn, nothing_sent))

    async def progress(self) -> AsyncIterator[list[Delta | ToolUse]]:
        yield [Delta(delta=self.task.result().response)]

    def abandon(self) -> None:
        """A confirmation stands whether or not its client is still there."""


class ActiveTurn:
    """Runs at the model's pace and not the client's, so a slow reader holds no slot."""

    def __init__(
        self,
        services: Services,
        held: AsyncExitStack,
        session: Session,
        earlier: list[Turn],
        text: str,
        partner: Partner,
        stream: bool,
    ) -> None:
        self.session = session
        self._services, self._earlier, self._text, self._partner = services, earlier, text, partner
        messages, self._history = recent(earlier, text, session.budget.max_history_tokens)
        self._run = partner.prepare(messages)
        self._unread: list[Delta | ToolUse] = []
        self._news = asyncio.Event()
        self._answering = True
        self._leases = held.pop_all()
        self.task = services.spawn(self._take(self._hear if stream else None))
        self.task.add_done_callback(self._ended)

    async def progress(self) -> AsyncIterator[list[Delta | ToolUse]]:
        """Whatever has happened since the last look, until the turn has ended."""
        while self._unread or not self.task.done():
            if not self.task.done():
                await self._news.wait()
            self._news.clear()
            batch, self._unread = self._unread, []
            if batch:
                yield batch

    def abandon(self) -> None:
        """Cancel the model call and store nothing. A turn whose answer is complete is stored all the same."""
        if self._answering:
            self._answering = False
            self.task.cancel()

    def _hear(self, happening: Delta | ToolUse) -> None:
        self._unread.append(happening)
        self._news.set()

    def _ended(self, task: asyncio.Task[TurnResult]) -> None:
        self._news.set()
        if task.cancelled():
            # A task that is cancelled before its first step never reaches its `finally`.
            self._services.spawn(self._leases.aclose())
        else:
            # Its client may have gone, and asyncio would log an error that nobody has looked at.
            task.exception()

    async def _take(self, listener: Listener | None) -> TurnResult:
        try:
            try:
                await self._partner.answer(self._run, listener)
            finally:
                self._answering = False
            proposer = self._partner.proposer
            proposal, closing = (proposer.proposal, proposer.closing_paragraphs()) if proposer else (None, [])
            appended = [piece for paragraph in closing for piece in ("\n\n", paragraph)][0 if self._run.text else 1 :]
            turn = Turn(
                text=self._text,
                response=self._run.text + "".join(appended),
                at=clock.now(),
                stop_reason=self._run.stop_reason or "completed",
                tokens=self._run.tokens,
                proposal=proposal,
                transcript=self._run.transcript,
            )
            result = await self._services.db.transact(lambda tx: self._store(tx, turn))
            # Only now, so that nobody is shown a proposal that cannot be confirmed.
            for piece in appended if listener else ():
                self._hear(Delta(delta=piece))
            return result
        except BaseException:
            if self._run.tokens:
                with suppress(StoreError):
                    await dialogues.add_tokens(self._services.db, self.session.session_id, self._run.tokens)
            raise
        finally:
            await self._leases.aclose()

    async def _store(self, tx: Transaction, turn: Turn) -> TurnResult:
        db, before, after = self._services.db, self.session, self.session.with_turn(turn)
        if not await dialogues.update(db, tx, before, after, [*self._earlier, turn]):
            current = await dialogues.get(db, before.tenant, before.session_id)
            raise in_progress() if current and not current.closed else session_closed()
        return _result(after, turn, self._history)


def in_progress() -> ApiError:
    return ApiError(409, "dialogue_turn_in_progress", "another turn of this session is in progress")


async def take(services: Services, caller: Caller, session: Session, held: AsyncExitStack) -> None:
    """Take one of the person's own slots, and then one of the agent's and the tenant's. `held` gives them back."""
    slots = services.slots
    if caller.role != "admin":
        held.push_async_callback(slots.give_back, await _personal_slot(services, caller))
    lease = await slots.take(Claim(session.tenant, session.agent_id, session.session_id))
    if lease == "subject_held":
        raise in_progress()
    if lease == "full":
        message = "the agent or the tenant is at its limit of runs at a time; try again"
        raise ApiError(429, "agent_runtime_busy", message, retry_after=1)
    held.push_async_callback(slots.give_back, lease)


def _personal_limit(services: Services) -> int:
    """However few slots an agent has, one person leaves half of them to the others."""
    shared = services.agent_settings
    half = max(1, min(shared.agent_concurrency, shared.tenant_concurrency) // 2)
    return min(services.dialogue_settings.max_concurrent_turns_per_person, half)


async def _personal_slot(services: Services, caller: Caller) -> Lease:
    """A person's slots are numbered subjects in a pool of their own, so they use up none of the tenant's."""
    most = _personal_limit(services)
    for number in range(most):
        lease = await services.slots.take(Claim(f"{caller.tenant}/{caller.actor}", None, str(number)))
        if isinstance(lease, Lease):
            return lease
    message = f"you have reached your limit of {most} unanswered messages; try again when a reply has finished"
    raise ApiError(429, "dialogue_person_busy", message, retry_after=1)


def recent(turns: Sequence[Turn], text: str, most_tokens: int) -> tuple[list[Message], HistoryUse]:
    """The new message, after as many of the latest whole turns as fit with it.

    What was said comes first. The room that is left goes to the reasoning and tool calls of those turns, the latest
    first, so that one large tool result cannot push the conversation out.
    """
    first, tokens = len(turns), estimate_tokens(text)
    for turn in reversed(turns):
        if (more := tokens + estimate_tokens(turn.text, turn.said)) > most_tokens:
            break
        first, tokens = first - 1, more
    messages = [prompts.user(text)]
    for turn in reversed(turns[first:]):
        full = _full_reply(turn)
        more = tokens + _tokens_beyond_text(full)
        if full and more <= most_tokens and not tool_call_ids(full) & tool_call_ids(messages):
            reply, tokens = full, more
        else:
            reply = [prompts.assistant(turn.said)]
        messages = [prompts.user(turn.text), *reply, *messages]
    kept = 2 * (len(turns) - first) + 2
    return messages, HistoryUse(kept_messages=kept, omitted_messages=2 * first, estimated_tokens=tokens)


def _full_reply(turn: Turn) -> list[Message]:
    """The turn's transcript, brought up to all that the user saw. Empty if the turn has no transcript that fits that.

    The response can go on beyond the transcript: the server adds text of its own, and a reply can be cut off.
    """
    said = "\n\n".join(m["content"] for m in turn.transcript if m["role"] == "assistant" and m["content"])
    if not turn.transcript or not turn.said.startswith(said):
        return []
    *earlier, last = turn.transcript
    rest = turn.said.removeprefix(said)
    if last["role"] == "assistant":
        return [*earlier, last | {"content": last["content"] + rest}]
    return [*turn.transcript, prompts.assistant(rest.lstrip())]


def _tokens_beyond_text(messages: Sequence[Message]) -> int:
    results = [message["content"] for message in messages if message["role"] == "tool"]
    calls = [jsontext.dumps(call["function"]) for message in messages for call in message.get("tool_calls", ())]
    return estimate_tokens(*results, *calls, *filter(None, (message.get("reasoning_content") for message in messages)))
