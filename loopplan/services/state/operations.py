"""Writing, reading and watching state, on a caller's behalf."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import replace
from typing import Literal

from loopplan.base.errors import ApiError, not_found
from loopplan.base.shapes import Page
from loopplan.model import paths
from loopplan.model.access import Caller
from loopplan.model.state import StateEntry, StateEvent, WriteReceipt
from loopplan.services.access import access_of
from loopplan.services.container import Services
from loopplan.services.state import writer
from loopplan.services.state.writer import Write
from loopplan.store import state

BATCH_WRITES = 1000
How = Literal["sync", "async"]


def admit(caller: Caller) -> None:
    caller.require("member", "agent")


async def write(services: Services, caller: Caller, writes: Sequence[Write], dispatch: How) -> list[WriteReceipt]:
    admit(caller)
    writes = [replace(item, may_enter_hooks=True) for item in writes] if caller.role == "admin" else writes
    access, later = await access_of(services, caller), dispatch == "async"
    receipts = await writer.write(services, caller.tenant, caller.actor, writes, announce=later, access=access)
    if later:
        return receipts
    namespaces = [paths.namespace(receipt.path) for receipt in receipts]
    through: dict[str, int] = {}
    for namespace, receipt in zip(namespaces, receipts, strict=True):
        through[namespace] = max(through.get(namespace, 0), receipt.seq)
    drained = await services.wake_outbox.dispatch(caller.tenant, through)
    return [
        receipt.model_copy(update={"dispatch": "started"}) if namespace in drained else receipt
        for namespace, receipt in zip(namespaces, receipts, strict=True)
    ]


async def read(services: Services, caller: Caller, text: str, seconds: float = 0, after_version: int = 0) -> StateEntry:
    """Wait so many seconds for the entry to exist, in a later version than the one given."""
    db, path = services.db, paths.valid(text)

    async def read_if_visible() -> StateEntry | None:
        found = await state.entry(db, caller.tenant, path)
        return found if found and await _reads(services, caller, found) else None

    # A hidden entry is waited for like a missing one, so that the time taken does not tell them apart.
    entry = await db.changes.until(
        state.topic(caller.tenant, paths.namespace(path)),
        read_if_visible,
        lambda found: found and found.version > after_version,
        seconds,
    )
    if entry is None:
        raise not_found("entry", path)
    return entry


async def entries(services: Services, caller: Caller, prefix: str, cursor: str | None, limit: int) -> Page[StateEntry]:
    admit(caller)
    visible, start = (await access_of(services, caller)).state, paths.valid(prefix, paths.check_prefix)
    return await state.entries(services.db, caller.tenant, visible, start, cursor, limit)


async def event(services: Services, caller: Caller, event_id: str) -> StateEvent:
    if (found := await state.event(services.db, caller.tenant, event_id)) and await _reads(services, caller, found):
        return found
    raise not_found("event", event_id)


async def _reads(services: Services, caller: Caller, found: StateEntry | StateEvent) -> bool:
    return await state.is_visible(services.db, caller.tenant, (await access_of(services, caller)).state, found)


async def events(
    services: Services, caller: Caller, namespace: str, after: int, limit: int, seconds: float = 0
) -> Page[StateEvent]:
    """A namespace's events after a `seq`. Wait so many seconds for the first."""
    admit(caller)
    db, name = services.db, valid_namespace(namespace)

    async def read_page() -> Page[StateEvent]:
        return await state.events(db, caller.tenant, (await access_of(services, caller)).state, name, after, limit)

    return await db.changes.until(state.topic(caller.tenant, name), read_page, lambda page: page.items, seconds)


async def watch(
    services: Services, caller_now: Callable[[], Awaitable[Caller]], namespace: str, after: int
) -> AsyncIterator[StateEvent]:
    """Every event after a `seq`, as they come. A watch has no end of its own, so the caller is checked for each."""
    while not services.db.changes.draining:
        caller = await caller_now()
        for found in (await events(services, caller, namespace, after, 100, 60)).items:
            if await caller_now() != caller:
                break
            after = found.seq
            yield found


def valid_namespace(text: str) -> str:
    path = paths.valid(text.removesuffix("/"))
    if path != paths.namespace(path):
        message = f"a namespace is the first two segments of a path, such as {paths.namespace(path)}"
        raise ApiError(422, "state.path_invalid", message)
    return path
