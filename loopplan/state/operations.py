"""Writing, reading and watching state, on a caller's behalf."""

from collections.abc import AsyncIterator, Sequence
from typing import Literal

from loopplan.directory.access import Caller
from loopplan.errors import Refused, not_found
from loopplan.platform import Platform
from loopplan.shapes import Page
from loopplan.state import paths, writing
from loopplan.state.outbox import Outbox
from loopplan.state.records import Entry, Receipt, StateEvent
from loopplan.state.writing import Write
from loopplan.store import state

BATCH_WRITES = 1000
How = Literal["sync", "async"]


def admit(caller: Caller) -> None:
    caller.require("member", "agent")


async def write(platform: Platform, caller: Caller, writes: Sequence[Write], dispatch: How) -> list[Receipt]:
    admit(caller)
    receipts = await writing.write(platform, caller.tenant, caller.actor, writes, announce=dispatch == "async")
    if dispatch == "async":
        return receipts
    namespaces = [paths.namespace(receipt.path) for receipt in receipts]
    through: dict[str, int] = {}
    for namespace, receipt in zip(namespaces, receipts, strict=True):
        through[namespace] = max(through.get(namespace, 0), receipt.seq)
    drained = await platform.part(Outbox).dispatch(caller.tenant, through)
    return [
        receipt.model_copy(update={"dispatch": "started"}) if namespace in drained else receipt
        for namespace, receipt in zip(namespaces, receipts, strict=True)
    ]


async def read(platform: Platform, caller: Caller, text: str, seconds: float = 0, after_version: int = 0) -> Entry:
    """Wait so many seconds for the entry to exist, in a later version than the one given."""
    admit(caller)
    db, path = platform.db, paths.valid(text)
    entry = await db.changes.until(
        state.topic(caller.tenant, paths.namespace(path)),
        lambda: state.entry(db, caller.tenant, path),
        lambda found: found and found.version > after_version,
        seconds,
    )
    if entry is None:
        raise not_found("entry", path)
    return entry


async def entries(platform: Platform, caller: Caller, prefix: str, cursor: str | None, limit: int) -> Page[Entry]:
    admit(caller)
    return await state.entries(platform.db, caller.tenant, paths.valid(prefix, paths.check_prefix), cursor, limit)


async def event(platform: Platform, caller: Caller, event_id: str) -> StateEvent:
    admit(caller)
    if found := await state.event(platform.db, caller.tenant, event_id):
        return found
    raise not_found("event", event_id)


async def events(
    platform: Platform, caller: Caller, namespace: str, after: int, limit: int, seconds: float = 0
) -> Page[StateEvent]:
    """A namespace's events after a `seq`. Wait so many seconds for the first."""
    admit(caller)
    db, name = platform.db, valid_namespace(namespace)
    return await db.changes.until(
        state.topic(caller.tenant, name),
        lambda: state.events(db, caller.tenant, name, after, limit),
        lambda page: page.items,
        seconds,
    )


async def watch(platform: Platform, caller: Caller, namespace: str, after: int) -> AsyncIterator[StateEvent]:
    """Every event after a `seq`, as they come, until the process stops."""
    while not platform.db.changes.draining:
        for found in (await events(platform, caller, namespace, after, 100, 60)).items:
            after = found.seq
            yield found


def valid_namespace(text: str) -> str:
    path = paths.valid(text.removesuffix("/"))
    if path != paths.namespace(path):
        message = f"a namespace is the first two segments of a path, such as {paths.namespace(path)}"
        raise Refused(422, "state.path_invalid", message)
    return path
