"""Opening, reading and closing sessions. A session belongs to its creator, and does not exist for anyone else."""

import secrets
from datetime import timedelta

from loopplan import clock
from loopplan.agents import admission
from loopplan.agents.dialogue.records import OpenedSession, Session, SessionBudget, SessionView, Transcript, view_of
from loopplan.agents.settings import DialogueSettings
from loopplan.directory.access import Caller
from loopplan.errors import Refused, not_found
from loopplan.locks import Locks
from loopplan.platform import Platform
from loopplan.shapes import Name, Written
from loopplan.state.paths import Segment
from loopplan.store import dialogues, remote_tasks
from loopplan.store.database import Transaction


class SessionRequest(Written):
    agent_id: Name
    task_id: Segment | None = None
    reuse_active: bool = False


def dialogue_settings(_platform: Platform) -> DialogueSettings:
    return DialogueSettings.load()


def _opening_locks(_platform: Platform) -> Locks:
    return Locks()


async def open_session(platform: Platform, caller: Caller, request: SessionRequest) -> OpenedSession:
    caller.require("member", "guest")
    db, tenant, settings, now = platform.db, caller.tenant, platform.part(dialogue_settings), clock.now()
    agent = await admission.active_agent(platform, tenant, request.agent_id)
    if not agent.dialogue_url:
        await admission.skills_of(platform, tenant, agent)
    is_guest = caller.role == "guest"
    new = Session(
        session_id=f"dialogue_{secrets.token_hex(16)}",
        tenant=tenant,
        creator=caller.actor,
        agent_id=agent.id,
        # With a task of their own choosing, a guest could have the agent read what belongs to others.
        task_id=f"task_{secrets.token_hex(12)}" if is_guest else request.task_id,
        runtime="external" if agent.dialogue_url else "local",
        budget=SessionBudget(**settings.model_dump(include=set(SessionBudget.model_fields)), turn=agent.budget),
        created_at=now,
        expires_at=now + timedelta(milliseconds=settings.idle_ttl_ms),
    )
    alike: dict[str, str | None] = {"agentId": agent.id, **({} if is_guest else {"taskId": request.task_id})}

    async def work(tx: Transaction) -> Session:
        if request.reuse_active and (found := await dialogues.latest_active(db, tenant, caller.actor, 1, alike, tx)):
            return found[0]
        if await dialogues.count_active(db, tx, tenant) >= (most := settings.max_sessions_per_tenant):
            message = f"the tenant has its {most} active sessions; close one, or wait until one expires"
            raise Refused(429, "dialogue_session_quota_exceeded", message, retry_after=60)
        await dialogues.add(db, tx, new)
        return new

    # A tenant's openings conflict in MongoDB, and waiting here costs less than being rolled back there.
    async with platform.part(_opening_locks).take([tenant]):
        session = await db.transact(work)
    return OpenedSession(**view_of(session), reused=session is not new)


async def own_session(platform: Platform, caller: Caller, session_id: str) -> Session:
    caller.require("member", "guest")
    session = await dialogues.get(platform.db, caller.tenant, session_id)
    if session is None or session.creator != caller.actor:
        raise not_found("session", session_id)
    return session


async def live_session(platform: Platform, caller: Caller, session_id: str) -> Session:
    session = await own_session(platform, caller, session_id)
    if session.closed:
        raise session_closed()
    if session.expires_at <= clock.now():
        raise Refused(410, "dialogue_session_expired", "Session expired")
    return session


def session_closed() -> Refused:
    return Refused(410, "dialogue_session_closed", "Session closed")


async def read_session(platform: Platform, caller: Caller, session_id: str) -> Transcript:
    session = await live_session(platform, caller, session_id)
    return Transcript(**view_of(session), turns=await dialogues.turns(platform.db, session_id))


async def close_session(platform: Platform, caller: Caller, session_id: str) -> SessionView:
    session = await own_session(platform, caller, session_id)
    await dialogues.close(platform.db, session_id)
    if session.runtime == "external":
        await remote_tasks.abandon(platform.db, session_id)
    return SessionView(**view_of(session.model_copy(update={"closed": True})))
