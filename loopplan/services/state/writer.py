"""The one way to write state: entries, their events and their wakes are stored in one transaction."""

import secrets
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from loopplan.base import clock, jsontext
from loopplan.base.errors import ApiError, forbidden
from loopplan.base.shapes import Actor
from loopplan.model import paths
from loopplan.model.state import StateEvent, WriteReceipt
from loopplan.model.visibility import Access
from loopplan.services.container import Services
from loopplan.services.state.matcher import Subscriptions
from loopplan.store import state, waits, wakes
from loopplan.store.database import Transaction

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Write:
    path: str
    value: Any
    expected_version: int | None = None
    """0 means that there must be no entry yet."""
    idempotency_key: str | None = None
    may_enter_hooks: bool = False
    """Whether it may go under a hook's path, as an admin's write or an error entry may."""
    repeats_may_differ: bool = False
    """Whether another value under a used key counts as a repeat of the first, instead of being refused."""


async def write(
    services: Services,
    tenant: str,
    actor: Actor,
    writes: Sequence[Write],
    *,
    depth: int = 0,
    announce: bool = True,
    access: Access | None = None,
) -> list[WriteReceipt]:
    """Write all or none, in a transaction of their own."""

    async def work(tx: Transaction) -> list[WriteReceipt]:
        return await stage(services, tx, tenant, actor, writes, depth=depth, announce=announce, access=access)

    return await in_turn(services, tenant, [item.path for item in writes], work)


async def in_turn(
    services: Services, tenant: str, places: Iterable[str], work: Callable[[Transaction], Awaitable[T]]
) -> T:
    """Do a transaction that writes at these paths."""
    # Writes to one namespace conflict in MongoDB, and waiting here costs less than being rolled back there.
    async with services.namespace_locks.take(tenant + paths.namespace(path) for path in places):
        return await services.db.transact(work)


async def stage(
    services: Services,
    tx: Transaction,
    tenant: str,
    actor: Actor,
    writes: Sequence[Write],
    *,
    depth: int = 0,
    announce: bool = True,
    access: Access | None = None,
) -> list[WriteReceipt]:
    """Write as part of the caller's transaction. Without `announce`, the caller is to dispatch the wakes itself.

    A write that a person or an agent asks for comes with their `access`, and is held to it.

    A refusal comes before anything is written, so the transaction can go on after one.
    """
    db = services.db
    known = await services.matcher.current(tenant)
    places = [_admitted(actor, item, known.hooks) for item in writes]
    ids = [_event_id(tenant, actor, path, item.idempotency_key) for path, item in zip(places, writes, strict=True)]
    keyed = await state.events_by_id(db, tx, [i for i, item in zip(ids, writes, strict=True) if item.idempotency_key])
    latest = await state.last_writes(db, tx, tenant, set(places))

    earlier: dict[int, StateEvent] = {}
    fresh: dict[str, tuple[str, Any, int]] = {}
    for index, (path, event_id, item) in enumerate(zip(places, ids, writes, strict=True)):
        if event_id in keyed or event_id in fresh:
            _check_replay(path, item, keyed[event_id].value if event_id in keyed else fresh[event_id][1])
            if event_id in keyed:
                earlier[index] = keyed[event_id]
        else:
            version, last_writer = latest.get(path, (0, None))
            # Before the version, whose refusal tells of the entry.
            if access and (objection := access.objection_to_writing(path, last_writer)):
                raise forbidden(objection)
            _check_version(path, item, version)
            latest[path] = version + 1, actor
            fresh[event_id] = path, item.value, version + 1

    stored = await _store(services, tx, known, actor, fresh, depth, announce) if fresh else {}
    written = [earlier.get(index) or stored[event_id] for index, event_id in enumerate(ids)]
    return [WriteReceipt(path=w.path, version=w.version, event_id=w.event_id, seq=w.seq) for w in written]


async def _store(
    services: Services,
    tx: Transaction,
    known: Subscriptions,
    actor: Actor,
    fresh: dict[str, tuple[str, Any, int]],
    depth: int,
    announce: bool,
) -> dict[str, StateEvent]:
    tenant = known.tenant
    namespaces = {event_id: paths.namespace(path) for event_id, (path, _, _) in fresh.items()}
    last, awaited = await state.reserve(services.db, tx, tenant, Counter(namespaces.values()))
    events, now = [], clock.now()
    for event_id, (path, value, version) in fresh.items():
        namespace = namespaces[event_id]
        last[namespace] += 1
        events.append(
            StateEvent(
                event_id=event_id,
                namespace=namespace,
                seq=last[namespace],
                path=path,
                value=value,
                version=version,
                actor=actor,
                at=now,
                trigger_depth=depth,
            )
        )
    events, new_wakes = await services.matcher.match(known, events)
    await state.append(services.db, tx, tenant, events)
    await waits.queue(services.db, tx, tenant, [event for event in events if event.namespace in awaited])
    if new_wakes:
        await wakes.add(services.db, tx, new_wakes)
        if announce:
            tx.topics.add(wakes.OUTBOX_TOPIC)
    return {event.event_id: event for event in events}


def _admitted(actor: Actor, item: Write, hooks: dict[str, str]) -> str:
    path = paths.valid(item.path)
    jsontext.check_size(item.value, f"the value for {path}")
    if (owner := paths.owner(path)) is not None and actor != Actor(type="agent", id=owner):
        raise forbidden(f'only the agent "{owner}" writes at {path}')
    if hooks and not (item.may_enter_hooks or actor.type == "trigger"):
        owners = [hook for hook, pattern in hooks.items() if paths.matches(pattern, path)]
        if owners and not (actor.type == "hook" and actor.id in owners):
            raise forbidden(f'only the hook "{owners[0]}" and admins write at {path}')
    if isinstance(item.value, dict) and item.value.get("confirmed_by", actor.id) != actor.id:
        raise forbidden(f'`confirmed_by` must name the writer, "{actor.id}"')
    return path


def _event_id(tenant: str, actor: Actor, path: str, key: str | None) -> str:
    """A keyed write's id follows from its key, so the event itself is the record that the key was used."""
    if key is not None:
        # A delivery stays the same one even if its hook's path has changed since.
        place = "" if actor.type == "hook" else path
        return f"evt_{jsontext.digest([tenant, str(actor), place, key])[:32]}"
    # The time comes first so that new ids sit side by side in the index.
    return f"evt_{time.time_ns() // 1_000_000:012x}{secrets.token_hex(10)}"


def _check_replay(path: str, item: Write, first: Any) -> None:
    # Not ==, to which true and 1 are the same.
    if not item.repeats_may_differ and jsontext.digest(first) != jsontext.digest(item.value):
        raise ApiError(409, "state.key_reused", f"this idempotency key has already written another value at {path}")


def _check_version(path: str, item: Write, version: int) -> None:
    if item.expected_version not in (None, version):
        message = f"{path} is at version {version}, not {item.expected_version}"
        raise ApiError(409, "state.version_conflict", message, {"path": path, "version": version})
