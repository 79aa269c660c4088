"""State entries, the events that wrote them, and each namespace's count of its events and agents woken."""

from collections.abc import AsyncIterator, Callable, Collection, Iterable, Mapping, Sequence
from typing import TypeVar

from pymongo import IndexModel, ReplaceOne, ReturnDocument, UpdateOne

from loopplan.base import jsontext, limits
from loopplan.base.shapes import Actor, Page
from loopplan.model import paths
from loopplan.model.state import StateEntry, StateEvent
from loopplan.model.visibility import VisibleState, agents_admitted_by
from loopplan.store.database import Database, Document, Transaction
from loopplan.store.state_filters import NOTHING, readable

T = TypeVar("T")

INDEXES = {
    "state_entries": [IndexModel(["actor.id", "_id"], partialFilterExpression={"actor.type": "agent"})],
    "state_namespaces": [IndexModel(["woke", "_id"], partialFilterExpression={"woke": {"$exists": True}})],
    "state_events": [IndexModel(["tenant", "namespace", "seq"], unique=True)],
}
_PAGE_CHARACTERS = 8 * limits.MIB
_NAMESPACES_A_QUERY = 100


def topic(tenant: str, namespace: str) -> str:
    return f"state:{tenant}{namespace}"


async def entry(db: Database, tenant: str, path: str, tx: Transaction | None = None) -> StateEntry | None:
    found = await db["state_entries"].find_one({"_id": tenant + path}, session=tx and tx.session)
    return _entry(found) if found else None


async def entries(
    db: Database, tenant: str, visible: VisibleState, prefix: str, cursor: str | None, limit: int
) -> Page[StateEntry]:
    """The entry at the prefix and those below it, by path."""
    start, after = tenant + prefix, tenant + (cursor or "")
    # "0" is the character after "/".
    low, high = max(start + "/", after), start + "0"
    if visible.elsewhere:
        below = {"_id": {"$gt": low, "$lt": high}}
        places = below if cursor else {"$or": [{"_id": start}, below]}
        query: Document = {"$and": [places, readable(visible, {}, "_id", tenant)]}
    else:
        ids = await _ids_for_agent(db, tenant, visible, low, high, limit + 1)
        if prefix and not cursor and (own := await entry(db, tenant, prefix)):
            ids += [start] if await is_visible(db, tenant, visible, own) else []
        query = {"_id": {"$in": ids}}
    return await _page(db, "state_entries", query, "_id", _entry, lambda found: found.path, limit)


async def _ids_for_agent(db: Database, tenant: str, visible: VisibleState, low: str, high: str, most: int) -> list[str]:
    """The first entries between two ids that an agent reads. Each of its three ways to one has an index to follow."""
    if visible.agent is None:
        return []
    between, not_closed = {"_id": {"$gt": low, "$lt": high}}, readable(visible, {}, "_id", tenant)

    async def first(*conditions: Document, hint: Sequence[str] = ("_id",)) -> list[str]:
        query = {"$and": conditions}
        found = db["state_entries"].find(query, ["_id"], sort=[("_id", 1)], limit=most, hint=list(hint))
        return [document["_id"] async for document in found]

    ids = await first(between, _written_by(visible.agent), not_closed, hint=("actor.id", "_id"))
    granted = readable(visible, NOTHING, "_id", tenant)
    for stem in {tenant + paths.stem(pattern) for pattern, allowed in visible.rules if allowed}:
        ids += await first(between, {"_id": {"$gte": stem, "$lt": stem + "0"}}, granted)
    woken: set[str] = set()
    async for names, until in _woken_namespaces(db, visible.agent.id, low, high):
        ranges = [{"_id": {"$in": names}}, *({"_id": {"$gt": name + "/", "$lt": name + "0"}} for name in names)]
        clipped = [{"$and": [one, between]} for one in ranges]
        woken.update(await first({"$or": clipped}, not_closed) if names else ())
        if sum(one < until for one in woken) >= most:
            break
    return sorted(woken.union(ids))[:most]


async def _woken_namespaces(db: Database, agent_id: str, low: str, high: str) -> AsyncIterator[tuple[list[str], str]]:
    """Batches of the namespaces that may have entries between two ids. No later batch has an entry before `until`."""
    # An entry's id begins with its namespace's, so a namespace that sorts before `low` matters only if `low` does too.
    tenant, _, path = low.partition("/")
    longest = len(tenant + paths.namespace(path))
    earlier = {"woke": agent_id, "_id": {"$in": [low[:end] for end in range(len(tenant) + 2, longest + 1)]}}
    names = [found["_id"] async for found in db["state_namespaces"].find(earlier, ["_id"])]
    while True:
        query = {"woke": agent_id, "_id": {"$gt": low, "$lt": high}}
        options: Document = {"sort": [("_id", 1)], "limit": _NAMESPACES_A_QUERY, "hint": ["woke", "_id"]}
        batch = [found["_id"] async for found in db["state_namespaces"].find(query, ["_id"], **options)]
        low = batch[-1] if len(batch) == _NAMESPACES_A_QUERY else high
        yield names + batch, low
        if low == high:
            return
        names = []


async def is_visible(db: Database, tenant: str, visible: VisibleState, found: StateEntry | StateEvent) -> bool:
    return visible.includes(found.path, found.actor, await _was_woken(db, tenant, visible, paths.namespace(found.path)))


async def _was_woken(db: Database, tenant: str, visible: VisibleState, namespace: str) -> bool:
    if visible.elsewhere or visible.agent is None:
        return False
    found = await db.by_id("state_namespaces", tenant + namespace, ("woke",))
    return found is not None and visible.agent.id in found.get("woke", ())


def _written_by(agent: Actor) -> Document:
    return {"actor.type": agent.type, "actor.id": agent.id}


def admissions(tenant: str, new: Iterable[StateEvent]) -> list[UpdateOne]:
    """The updates that note on each namespace which agents these events have woken in it."""
    pairs = {(item.namespace, agent) for item in new for agent in agents_admitted_by(item)}
    return [UpdateOne({"_id": tenant + name}, {"$addToSet": {"woke": agent}}) for name, agent in sorted(pairs)]


async def event(db: Database, tenant: str, event_id: str) -> StateEvent | None:
    found = await db["state_events"].find_one({"_id": event_id, "tenant": tenant})
    return _event(found) if found else None


async def events(
    db: Database, tenant: str, visible: VisibleState, namespace: str, after: int, limit: int
) -> Page[StateEvent]:
    elsewhere = _written_by(visible.agent) if visible.agent else NOTHING
    if visible.elsewhere or await _was_woken(db, tenant, visible, namespace):
        elsewhere = {}
    query = {"tenant": tenant, "namespace": namespace, "seq": {"$gt": after}} | readable(visible, elsewhere)
    return await _page(db, "state_events", query, "seq", _event, lambda found: str(found.seq), limit)


async def events_by_id(db: Database, tx: Transaction, ids: Collection[str]) -> dict[str, StateEvent]:
    found = await db["state_events"].find({"_id": {"$in": list(ids)}}, session=tx.session).to_list() if ids else []
    return {document["_id"]: _event(document) for document in found}


async def event_versions(db: Database, ids: Collection[str]) -> dict[str, int]:
    """Which version of its entry each event wrote."""
    found = db["state_events"].find({"_id": {"$in": list(ids)}}, ["version"])
    return {document["_id"]: document["version"] async for document in found}


async def versions(db: Database, tx: Transaction | None, tenant: str, paths: Collection[str]) -> dict[str, int]:
    return {path: version for path, (version, _) in (await last_writes(db, tx, tenant, paths)).items()}


async def last_writes(
    db: Database, tx: Transaction | None, tenant: str, paths: Collection[str]
) -> dict[str, tuple[int, Actor]]:
    """The version and the writer of each entry that exists."""
    query, session = {"_id": {"$in": [tenant + path for path in paths]}}, tx.session if tx else None
    cursor = db["state_entries"].find(query, ["path", "version", "actor"], batch_size=len(paths) + 1, session=session)
    return {found["path"]: (found["version"], Actor(**found["actor"])) for found in await cursor.to_list()}


async def reserve(
    db: Database, tx: Transaction, tenant: str, counts: Mapping[str, int]
) -> tuple[dict[str, int], set[str]]:
    """Take so many numbers in each namespace. Gives the last one before them, and where steps have waited.

    Two transactions cannot both change a count, so this also makes the writes to a namespace take turns.
    """
    counters = db["state_namespaces"]
    changes = [({"_id": tenant + namespace}, {"$inc": {"seq": count}}) for namespace, count in counts.items()]
    if len(changes) == 1:
        options: Document = {"upsert": True, "return_document": ReturnDocument.AFTER, "session": tx.session}
        found = [await counters.find_one_and_update(*changes[0], **options)]
    else:
        await counters.bulk_write([UpdateOne(*change, upsert=True) for change in changes], session=tx.session)
        query = {"_id": {"$in": [tenant + namespace for namespace in counts]}}
        found = list(await counters.find(query, session=tx.session).to_list())
    last = {counter["_id"].removeprefix(tenant): counter["seq"] for counter in found if counter}
    awaited = {counter["_id"].removeprefix(tenant) for counter in found if counter and "waits" in counter}
    return {namespace: last[namespace] - count for namespace, count in counts.items()}, awaited


async def append(db: Database, tx: Transaction, tenant: str, new: Sequence[StateEvent]) -> None:
    """Store the events, and make the last one at each path its entry."""
    documents, latest = [], {}
    for item in new:
        value = {"value": jsontext.dumps(item.value)}
        documents.append({"_id": item.event_id, "tenant": tenant, **item.model_dump(exclude={"value"}), **value})
        latest[tenant + item.path] = {"tenant": tenant, **item.entry().model_dump(exclude={"value"}), **value}
        tx.topics.add(topic(tenant, item.namespace))
    await db["state_events"].insert_many(documents, session=tx.session)
    replacements = [ReplaceOne({"_id": place}, document, upsert=True) for place, document in latest.items()]
    await db["state_entries"].bulk_write(replacements, session=tx.session)
    if admitted := admissions(tenant, new):
        await db["state_namespaces"].bulk_write(admitted, session=tx.session)


async def _page(
    db: Database,
    collection: str,
    query: Document,
    by: str,
    read: Callable[[Document], T],
    cursor_of: Callable[[T], str],
    limit: int,
) -> Page[T]:
    """A page that also ends when it grows large: a thousand values could take a gigabyte."""
    items: list[T] = []
    size = 0
    async with db[collection].find(query, sort=[(by, 1)], limit=limit + 1) as found:
        async for document in found:
            if len(items) == limit or size > _PAGE_CHARACTERS:
                return Page(items=items, next=cursor_of(items[-1]))
            items.append(read(document))
            size += len(document["value"])
    return Page(items=items)


def _entry(document: Document) -> StateEntry:
    return StateEntry.model_validate(document | {"value": jsontext.loads(document["value"])})


def _event(document: Document) -> StateEvent:
    return StateEvent.model_validate(document | {"value": jsontext.loads(document["value"])})
