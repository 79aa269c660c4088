"""Writing and reading the documents of a tenant's directory."""

import logging
import time
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

from loopplan.base import jsontext
from loopplan.base.errors import ApiError, not_found
from loopplan.base.shapes import Page
from loopplan.connectors.failures import DeliveryFailed
from loopplan.connectors.notifiers import check_channels
from loopplan.model.access import Caller
from loopplan.model.agents import Agent
from loopplan.model.connections import Connection, Hook
from loopplan.model.directory import Listed, Member, Scope
from loopplan.services.container import Services
from loopplan.store import directory
from loopplan.store.database import Transaction

L = TypeVar("L", bound=Listed)
K = TypeVar("K")
V = TypeVar("V")
_REMEMBER_SECONDS = 2.0
log = logging.getLogger(__name__)


class DirectoryCache(Generic[K, V]):
    """Remembers what it has read until a directory changes, and for two seconds at most in case that news is lost."""

    def __init__(self, services: Services, read: Callable[[K], Awaitable[V]]) -> None:
        self._read = read
        self._changed = services.closing.enter_context(services.db.changes.listen(directory.ACCESS_TOPIC)).event
        self._known: dict[K, V] = {}
        self._expires = 0.0

    async def get(self, key: K) -> V:
        if self._changed.is_set() or time.monotonic() > self._expires:
            self._changed.clear()
            self._known, self._expires = {}, time.monotonic() + _REMEMBER_SECONDS
        # Held across the read, so that a result from before a change lands in a dictionary that was dropped.
        known = self._known
        if key not in known:
            known[key] = await self._read(key)
        return known[key]


def admitted(caller: Caller, name: str, document: L) -> L:
    """The document under its name, once the checks that hold for every kind have passed."""
    caller.require("admin")
    if document.id not in ("", name):
        raise ApiError(422, "request.invalid", f'the body has the id "{document.id}", but the URL has "{name}"')
    jsontext.check_size(document, f"the {document.kind.lower()}")
    return document.model_copy(update={"id": name})


def storable(services: Services, caller: Caller, name: str, document: L) -> L:
    """The admitted document, with its channels checked and its secrets encrypted."""
    named = admitted(caller, name, document)
    if isinstance(named, Member | Scope):
        check_channels(services.delivery_settings, named.channels)
    return services.cipher.encrypted(named)


async def put(services: Services, caller: Caller, name: str, document: L) -> L:
    """For any kind but a member, whose rules are in `members.py`."""
    stored = storable(services, caller, name, document)
    await services.db.transact(lambda tx: directory.put(services.db, tx, caller, stored))
    return stored


async def locked(services: Services, tx: Transaction, tenant: str, kind: type[L], name: str) -> L:
    """A document that is sure to be there, unchanged by others, when the transaction commits."""
    if document := await directory.lock(services.db, tx, tenant, kind, name):
        return document
    raise not_found(kind.kind_name().lower(), name)


async def remove(services: Services, caller: Caller, kind: type[L], name: str) -> L:
    caller.require("admin")
    document = await read(services, caller, kind, name)
    await services.db.transact(lambda tx: directory.remove(services.db, tx, caller, kind, name))
    return document


async def read(services: Services, caller: Caller, kind: type[L], name: str) -> L:
    document = await directory.get(services.db, caller.tenant, kind, name)
    if not (caller.role == "agent" and isinstance(document, Scope) and caller.actor.id in document.agents):
        _require_reader(caller, kind)
    if document:
        return document
    raise not_found(kind.kind_name().lower(), name)


async def page(services: Services, caller: Caller, kind: type[L], cursor: str | None, limit: int) -> Page[L]:
    _require_reader(caller, kind)
    return await directory.page(services.db, caller.tenant, kind, cursor, limit)


async def unknown_names(services: Services, caller: Caller, kind: type[Listed], names: set[str]) -> set[str]:
    """Those of the names that no document of this kind goes by."""
    _require_reader(caller, kind)
    found = await directory.named(services.db, caller.tenant, names, [kind]) if names else []
    fold = str.casefold if kind is Member else str
    known = {fold(name) for document in found for name in document.names()}
    return {name for name in names if fold(name) not in known}


def _require_reader(caller: Caller, kind: type[Listed]) -> None:
    caller.require("admin" if kind in (Connection, Hook) else "member")


async def encrypt_stored_secrets(services: Services) -> None:
    """Bring every secret under the first key: those from before a rotation, and those that 0.1.0 stored as text."""
    kinds = {kind.kind_name(): kind for kind in (Member, Scope, Agent, Connection, Hook)}

    def rewrite(kind: str, body: str) -> str | None:
        if kind not in kinds:
            return body
        stored = kinds[kind].from_stored(body)
        try:
            document = services.cipher.encrypted(stored, was_stored=True)
        except DeliveryFailed as error:
            log.warning('%s "%s": %s', kind, stored.id, error.message)
            return None
        return document.model_dump_json(exclude_unset=True)

    if services.cipher.key_id:
        await directory.rewrite_for_key(services.db, services.cipher.key_id, rewrite)
