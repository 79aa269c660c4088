"""One turn of a dialogue: admitted first, so that a refusal is a plain error, and then run as a task of its own."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Annotated

from pydantic import StringConstraints

from loopplan import clock
from loopplan.a2a.dialogue import ExternalTurn
from loopplan.a2a.records import address_of
from loopplan.agents import admission, prompts, tools
from loopplan.agents.calls import Message
from loopplan.agents.dialogue import history
from loopplan.agents.dialogue.records import Session, Turn, TurnResult
from loopplan.agents.dialogue.sessions import live_session, session_closed
from loopplan.agents.dialogue.submitting import Submitter, submitter_for
from loopplan.agents.figures import Figures
from loopplan.agents.profiles import Agent, without_platform_keys
from loopplan.agents.runtime import AgentRuntime, Delta, Listener, Run, ToolUse
from loopplan.agents.slots import Lease, Slots
from loopplan.directory.access import Caller
from loopplan.errors import Refused
from loopplan.platform import Platform
from loopplan.state import writing
from loopplan.store import dialogues
from loopplan.store.database import StoreError, Transaction
from loopplan.store.leases import Claim

Text = Annotated[str, StringConstraints(pattern=r"\S", max_length=32_000)]


@dataclass(frozen=True, slots=True)
class Partner:
    """The other side of one turn."""

    prepare: Callable[[list[Message], list[Turn]], Run]
    """Makes the run from the recent messages and the session's turns."""
    answer: Callable[[Run, Listener | None], Awaitable[None]]
    submitter: Submitter | None = None


async def begin_turn(platform: Platform, caller: Caller, session_id: str, text: str, *, stream: bool) -> "ActiveTurn":
    """The caller must `abandon` the turn when its client has gone."""
    session = await _ready_session(platform, caller, session_id)
    partner = await _partner(platform, session)
    slots = platform.part(Slots)
    lease = await slots.take(Claim(session.tenant, session.agent_id, session_id))
    if lease == "subject_held":
        raise _in_progress()
    if lease == "full":
        message = "the agent or the tenant is at its limit of runs at a time; try again"
        raise Refused(429, "agent_runtime_busy", message, retry_after=1)
    try:
        # Read again, because another turn may have ended before the lease was taken.
        session = await _ready_session(platform, caller, session_id)
        earlier = await dialogues.turns(platform.db, session_id) if session.turn_count else []
        return ActiveTurn(platform, lease, session, earlier, text, partner, stream)
    except BaseException:
        await slots.give_back(lease)
        raise


async def _ready_session(platform: Platform, caller: Caller, session_id: str) -> Session:
    session = await live_session(platform, caller, session_id)
    if refusal := session.why_no_turn():
        raise refusal
    return session


def _in_progress() -> Refused:
    return Refused(409, "dialogue_turn_in_progress", "another turn of this session is in progress")


async def _partner(platform: Platform, session: Session) -> Partner:
    agent = await admission.active_agent(platform, session.tenant, session.agent_id)
    # A session that was opened as local never goes outside, whatever becomes of the profile.
    if session.runtime == "external" and agent.dialogue_url:
        turn = ExternalTurn(platform, session, address_of(agent, agent.dialogue_url))
        return Partner(lambda messages, _: Run(messages, session.budget.turn), turn.answer)
    return await _facade_partner(platform, session, agent)


async def _facade_partner(platform: Platform, session: Session, agent: Agent) -> Partner:
    facade = await admission.admit(platform, session.tenant, agent)
    offered, submitter = [], None
    if facade.model.takes_tools:
        offered = await tools.whitelisted(platform, session.tenant, agent.tools, session.task_id)
        if submitter := await submitter_for(platform, session, agent):
            offered.append(submitter.tool())

    def prepare(messages: list[Message], earlier: list[Turn]) -> Run:
        rules = [facade.persona, prompts.CONVERSE, *([prompts.SUBMIT] if submitter else [])]
        rules += [prompts.already_submitted(turn.request) for turn in earlier if turn.request is not None][-1:]
        return Run([prompts.system(*rules), *messages], session.budget.turn, offered)

    runtime = AgentRuntime(facade.model, platform.part(Figures).recorder(session.tenant))
    return Partner(prepare, runtime.run_stream, submitter)


class ActiveTurn:
    """Runs at the model's pace and not the client's, so a slow reader holds no slot."""

    def __init__(
        self,
        platform: Platform,
        lease: Lease,
        session: Session,
        earlier: list[Turn],
        text: str,
        partner: Partner,
        stream: bool,
    ) -> None:
        self.session = session
        self._platform, self._earlier, self._text, self._partner = platform, earlier, text, partner
        messages, self._history = history.recent(earlier, text, session.budget.max_history_tokens)
        self._run = partner.prepare(messages, earlier)
        self._unread: list[Delta | ToolUse] = []
        self._news = asyncio.Event()
        self._answering = True
        self.task = platform.spawn(self._take(lease, self._hear if stream else None))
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
        # Its client may have gone, and asyncio would log an error that nobody has looked at.
        if not task.cancelled():
            task.exception()

    async def _take(self, lease: Lease, listener: Listener | None) -> TurnResult:
        try:
            try:
                await self._partner.answer(self._run, listener)
            finally:
                self._answering = False
            if (submitter := self._partner.submitter) and submitter.request is not None:
                return await writing.in_turn(self._platform, self.session.tenant, [submitter.path], self._store)
            return await self._platform.db.transact(self._store)
        except BaseException:
            if self._run.tokens:
                with suppress(StoreError):
                    await dialogues.add_tokens(self._platform.db, self.session.session_id, self._run.tokens)
            raise
        finally:
            await self._platform.part(Slots).give_back(lease)

    async def _store(self, tx: Transaction) -> TurnResult:
        run, before, submitter, now = self._run, self.session, self._partner.submitter, clock.now()
        request = submitter.request if submitter else None
        turn = Turn(
            text=self._text,
            response=run.text,
            at=now,
            stop_reason=run.stop_reason or "completed",
            tokens=run.tokens,
            submission=await submitter.stage(self._platform, tx) if submitter and request is not None else None,
            request=without_platform_keys(request),
            transcript=run.transcript,
        )
        changes = {
            "turn_count": before.turn_count + 1,
            "tokens": before.tokens + turn.tokens,
            "expires_at": now + timedelta(milliseconds=before.budget.idle_ttl_ms),
            "submission": turn.submission or before.submission,
        }
        after = before.model_copy(update=changes)
        if not await dialogues.add_turn(self._platform.db, tx, after, [*self._earlier, turn]):
            current = await dialogues.get(self._platform.db, before.tenant, before.session_id)
            raise _in_progress() if current and not current.closed else session_closed()
        return TurnResult(
            session_id=after.session_id,
            turn_count=after.turn_count,
            status=after.status,
            done=after.done,
            history=self._history,
            **dict(turn),
        )
