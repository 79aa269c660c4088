"""Opening, reading and closing sessions. A session belongs to its creator, and does not exist for anyone else."""

import secrets
from collections.abc import Collection
from datetime import timedelta
from typing import Annotated

from pydantic import Field, NonNegativeInt, PositiveInt
from pydantic_settings import SettingsConfigDict

from loopplan.base import clock
from loopplan.base.errors import ApiError, not_found
from loopplan.base.settings import Section
from loopplan.base.shapes import JsonObject, Name, Page, StrictModel
from loopplan.model.access import Caller
from loopplan.model.agents import Agent
from loopplan.model.dialogues import OpenedSession, Session, SessionBudget, SessionView, Transcript, view_of
from loopplan.model.paths import Segment
from loopplan.services.container import Services
from loopplan.services.directory import operations
from loopplan.services.facades import tasks
from loopplan.store import dialogues, directory, remote_tasks
from loopplan.store.database import Transaction


class DialogueSettings(Section):
    model_config = SettingsConfigDict(env_prefix="AGENT_DIALOGUE_")

    max_turns: PositiveInt = 12
    max_history_tokens: PositiveInt = 8000
    idle_ttl_ms: Annotated[int, Field(ge=1, le=10**12)] = 1_800_000
    max_tokens_per_session: PositiveInt = 50_000
    max_sessions_per_tenant: NonNegativeInt = 100
    max_sessions_per_person: PositiveInt = 10
    max_concurrent_turns_per_person: Annotated[int, Field(ge=1, le=20)] = 3
    sse_heartbeat_ms: NonNegativeInt = 15_000
    result_push_timeout_ms: NonNegativeInt = 30_000


_SESSIONS_LISTED = 20


class SessionRequest(StrictModel):
    agent_id: Name
    task_id: Segment | None = None
    reuse_active: bool = False


async def open_session(
    services: Services, caller: Caller, request: SessionRequest, *, only_unused: bool = False
) -> OpenedSession:
    """With `only_unused`, `reuse_active` passes over a session in which something has been said."""
    caller.require("member", "guest")
    db, tenant, settings, now = services.db, caller.tenant, services.dialogue_settings, clock.now()
    agent = await tasks.active_agent(services, tenant, request.agent_id)
    if not agent.dialogue_url:
        await tasks.skills_of(services, tenant, agent)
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
    alike: JsonObject = {"agentId": agent.id, **({} if is_guest else {"taskId": request.task_id})}
    alike |= {"turnCount": 0} if only_unused else {}
    # However small the tenant's limit is, one person leaves half of it to the others.
    own_limit = min(settings.max_sessions_per_person, max(1, settings.max_sessions_per_tenant // 2))

    async def work(tx: Transaction) -> Session:
        if request.reuse_active and (found := await dialogues.latest_active(db, tenant, caller.actor, 1, alike, tx)):
            return found[0]
        if await dialogues.count_active(db, tx, tenant) >= (most := settings.max_sessions_per_tenant):
            message = f"the tenant has its {most} active sessions; close one, or wait until one expires"
            raise ApiError(429, "dialogue_session_quota_exceeded", message, retry_after=60)
        own = (
            [] if caller.role == "admin" else await dialogues.latest_active(db, tenant, caller.actor, own_limit, tx=tx)
        )
        if len(own) >= own_limit:
            message = f"you have reached your limit of {own_limit} open chats; end one, or wait until one expires"
            raise ApiError(429, "dialogue_session_quota_exceeded", message, retry_after=60)
        await dialogues.add(db, tx, new)
        return new

    # A tenant's openings conflict in MongoDB, and waiting here costs less than being rolled back there.
    async with services.session_locks.take([tenant]):
        session = await db.transact(work)
    return OpenedSession(**view_of(session), reused=session is not new)


async def own_session(services: Services, caller: Caller, session_id: str) -> Session:
    caller.require("member", "guest")
    session = await dialogues.get(services.db, caller.tenant, session_id)
    if session is None or session.creator != caller.actor:
        raise not_found("session", session_id)
    return session


async def own_active_sessions(services: Services, caller: Caller) -> list[Session]:
    caller.require("member", "guest")
    return await dialogues.latest_active(services.db, caller.tenant, caller.actor, _SESSIONS_LISTED)


async def live_session(services: Services, caller: Caller, session_id: str) -> Session:
    return require_live(await own_session(services, caller, session_id))


def require_live(session: Session) -> Session:
    if session.closed:
        raise session_closed()
    if session.expires_at <= clock.now():
        raise ApiError(410, "dialogue_session_expired", "Session expired")
    return session


def session_closed() -> ApiError:
    return ApiError(410, "dialogue_session_closed", "Session closed")


async def read_session(services: Services, caller: Caller, session_id: str) -> Transcript:
    session = await live_session(services, caller, session_id)
    turns = await dialogues.turns(services.db, session_id)
    name = (await agent_names(services, session.tenant, [session.agent_id]))[session.agent_id]
    return Transcript(**view_of(session), agent_name=name, turns=turns, proposal=session.open_proposal(turns))


async def close_session(services: Services, caller: Caller, session_id: str) -> SessionView:
    session = await own_session(services, caller, session_id)
    await dialogues.close(services.db, session_id)
    if session.runtime == "external":
        await remote_tasks.abandon(services.db, session_id)
    return SessionView(**view_of(session.model_copy(update={"closed": True})))


async def chat_partners(services: Services, caller: Caller, cursor: str | None, limit: int) -> Page[Agent]:
    """A guest does not see the directory, and is told an agent's id by whoever invites them."""
    if caller.role == "guest":
        return Page(items=[])
    found = await operations.page(services, caller, Agent, cursor, limit)
    active = [agent for agent in found.items if agent.status == "active"]
    return Page(
        items=[agent for agent in active if agent.reached_by == "facade" or agent.dialogue_url], next=found.next
    )


async def agent_names(services: Services, tenant: str, agent_ids: Collection[str]) -> dict[str, str]:
    """An agent that has no name goes by its id."""
    agents = await directory.named(services.db, tenant, agent_ids, [Agent]) if agent_ids else []
    return {name: name for name in agent_ids} | {agent.id: agent.name for agent in agents if agent.name}
