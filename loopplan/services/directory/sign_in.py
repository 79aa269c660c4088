"""Signing in to the console. A session has the rights that its key has now, so revoking the key ends it."""

import secrets
from datetime import timedelta

from loopplan.base import clock
from loopplan.base.errors import ApiError
from loopplan.model.access import Caller
from loopplan.services.container import Services
from loopplan.services.directory.keys import hash_key
from loopplan.store import passes

SESSION_LIFE = timedelta(days=7)
LINK_LIFE = timedelta(hours=1)


async def one_time_link(services: Services, key: str) -> str:
    """An address that signs one browser in as the key's holder."""
    code = await _issue(services, "link", hash_key(key), LINK_LIFE)
    return f"{services.settings.public_url.rstrip('/')}/sign-in?code={code}"


async def with_key(services: Services, key: str) -> str:
    """The token of a new session."""
    return await _open(services, hash_key(key))


async def with_code(services: Services, code: str) -> str:
    if key_hash := await passes.take(services.db, "link", hash_key(code)):
        return await _open(services, key_hash)
    raise ApiError(401, "sign_in.link_spent", "this link has been used or has expired")


async def caller_of(services: Services, token: str) -> Caller:
    if token and (key_hash := await passes.key_hash(services.db, "session", hash_key(token))):
        return await services.callers.by_hash(key_hash)
    raise ApiError(401, "unauthorized", "the session has ended")


async def sign_out(services: Services, token: str) -> None:
    await passes.take(services.db, "session", hash_key(token))


async def _open(services: Services, key_hash: str) -> str:
    if (await services.callers.by_hash(key_hash)).role == "agent":
        raise ApiError(403, "sign_in.not_a_person", "this is an agent's key, and the console is for people")
    return await _issue(services, "session", key_hash, SESSION_LIFE)


async def _issue(services: Services, kind: passes.Kind, key_hash: str, life: timedelta) -> str:
    token = secrets.token_urlsafe(32)
    await passes.add(services.db, kind, hash_key(token), key_hash, clock.now() + life)
    return token
