"""Signing in to the console. A session has the rights that its key has now, so revoking the key ends it."""

import secrets
from datetime import timedelta

from loopplan import clock
from loopplan.directory.access import Caller
from loopplan.directory.keys import Callers, hash_key
from loopplan.errors import Refused
from loopplan.platform import Platform
from loopplan.store import passes

SESSION_LIFE = timedelta(days=7)
LINK_LIFE = timedelta(hours=1)


async def one_time_link(platform: Platform, key: str) -> str:
    """An address that signs one browser in as the key's holder."""
    code = await _issue(platform, "link", hash_key(key), LINK_LIFE)
    return f"{platform.settings.public_url.rstrip('/')}/sign-in?code={code}"


async def with_key(platform: Platform, key: str) -> str:
    """The token of a new session."""
    return await _open(platform, hash_key(key))


async def with_code(platform: Platform, code: str) -> str:
    if key_hash := await passes.take(platform.db, "link", hash_key(code)):
        return await _open(platform, key_hash)
    raise Refused(401, "sign_in.link_spent", "this link has been used or has expired")


async def caller_of(platform: Platform, token: str) -> Caller:
    if token and (key_hash := await passes.key_hash(platform.db, "session", hash_key(token))):
        return await platform.part(Callers).by_hash(key_hash)
    raise Refused(401, "unauthorized", "the session has ended")


async def sign_out(platform: Platform, token: str) -> None:
    await passes.take(platform.db, "session", hash_key(token))


async def _open(platform: Platform, key_hash: str) -> str:
    if (await platform.part(Callers).by_hash(key_hash)).role == "agent":
        raise Refused(403, "sign_in.not_a_person", "this is an agent's key, and the console is for people")
    return await _issue(platform, "session", key_hash, SESSION_LIFE)


async def _issue(platform: Platform, kind: passes.Kind, key_hash: str, life: timedelta) -> str:
    token = secrets.token_urlsafe(32)
    await passes.add(platform.db, kind, hash_key(token), key_hash, clock.now() + life)
    return token
