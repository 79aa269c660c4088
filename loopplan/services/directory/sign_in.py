"""The console's sessions. Each belongs to a member and a credential, and has the role that the member has now."""

import secrets
from dataclasses import dataclass
from datetime import timedelta

from loopplan.base import clock
from loopplan.base.errors import ApiError
from loopplan.model.access import Caller, Credential
from loopplan.model.directory import Member
from loopplan.services.container import Services
from loopplan.services.directory.keys import hash_key
from loopplan.services.directory.members import require_self_or_admin
from loopplan.services.directory.operations import locked
from loopplan.store import audit_log, passes
from loopplan.store.database import Transaction
from loopplan.store.passes import ConsoleSession, Pass

SESSION_LIFE = timedelta(days=7)
INVITED_IDLE_LIFE = timedelta(days=60)
"""Someone who was invited cannot sign in again without an admin, so their session is extended while they use it."""
_INVITED_COOKIE_LIFE = timedelta(days=365)


@dataclass(frozen=True)
class NewSession:
    token: str
    cookie_life: timedelta


async def with_key(services: Services, key: str) -> NewSession:
    caller = await services.callers.by_key(key)
    if caller.role == "agent":
        raise ApiError(403, "sign_in.not_a_person", "this is an agent's key, and the console is for people")
    return await services.db.transact(
        lambda tx: open_session(services, tx, caller.tenant, caller.actor.id, caller.credential, hash_key(key))
    )


async def open_session(
    services: Services,
    tx: Transaction,
    tenant: str,
    member_id: str,
    credential: Credential | None,
    key_hash: str | None = None,
) -> NewSession:
    await locked(services, tx, tenant, Member, member_id)
    life, cookie_life = (INVITED_IDLE_LIFE, _INVITED_COOKIE_LIFE) if _invited(credential) else (SESSION_LIFE,) * 2
    session = ConsoleSession(
        tenant=tenant, member=member_id, credential=credential, key_hash=key_hash, expires_at=clock.now() + life
    )
    return NewSession(await issue_token(services, tx, session), cookie_life)


async def caller_of(services: Services, token: str) -> Caller:
    if token and (session := await passes.get(services.db, ConsoleSession, hash_key(token))):
        if session.key_hash:
            return await services.callers.by_hash(session.key_hash)
        extended = clock.now() + INVITED_IDLE_LIFE
        if _invited(session.credential) and extended - session.expires_at > timedelta(days=1):
            await passes.extend(services.db, hash_key(token), extended)
        if caller := await services.callers.by_member(session.tenant, session.member, session.credential):
            return caller
    raise ApiError(401, "unauthorized", "the session has ended")


async def sign_out(services: Services, token: str) -> None:
    await services.db.transact(lambda tx: passes.take(services.db, tx, ConsoleSession, hash_key(token)))


async def sign_out_everywhere(services: Services, caller: Caller, member_id: str) -> Member:
    """End a member's sessions, and the invitations that could open another."""
    require_self_or_admin(caller, member_id)

    async def work(tx: Transaction) -> Member:
        member = await locked(services, tx, caller.tenant, Member, member_id)
        await passes.end_all(services.db, tx, caller.tenant, member_id)
        await audit_log.record(services.db, tx, caller, "member.signed_out", member_id)
        return member

    return await services.db.transact(work)


async def issue_token(services: Services, tx: Transaction, record: Pass) -> str:
    token = secrets.token_urlsafe(32)
    await passes.add(services.db, tx, hash_key(token), record)
    return token


def _invited(credential: Credential | None) -> bool:
    return credential is not None and credential.type == "invitation"
