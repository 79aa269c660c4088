"""Reads a tenant's audit, by merging four collections in order of time.

Only changes have records of their own. Actions are in runs' events, and effects are steps and messages, so a commit
writes nothing more for the audit than an entry in an index. Each index begins with the plan, and a page for all plans
merges their ranges, which spares every effect a second index.
"""

import asyncio
import re
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, aclosing
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import NamedTuple, Self

from pymongo import IndexModel

from loopplan.base import jsontext, limits
from loopplan.base.errors import ApiError
from loopplan.base.shapes import JsonObject, Page
from loopplan.model import audit
from loopplan.model.audit import AuditEntry, AuditFilter, Category
from loopplan.model.messages import Event
from loopplan.model.runs import MessageRecord, step_digest
from loopplan.store import audit_log, plans, steps
from loopplan.store.database import MERGED_RANGES, Database, Document

_HAS_ACTIONS: Document = {"tenant": {"$gt": ""}}
_IS_EFFECT: Document = {"isEffect": True, "closedAt": {"$exists": True}}
INDEXES = {
    "run_events": [
        IndexModel(["tenant", "plan", "at", "_id"], partialFilterExpression=_HAS_ACTIONS),
        IndexModel(["tenant", "actors", "plan", "at", "_id"], partialFilterExpression=_HAS_ACTIONS),
    ],
    "steps": [IndexModel(["tenant", "plan", "closedAt", "order"], partialFilterExpression=_IS_EFFECT)],
    "messages": [IndexModel(["tenant", "plan", "createdAt", "order"])],
}
PAGE_BYTES = 4 * limits.MIB
"""A page ends with the entry that takes it past this."""
_AT_ONCE = 10
_EPOCH, _MILLISECOND = datetime.fromtimestamp(0, UTC), timedelta(milliseconds=1)
_ID = re.compile(r"([0-9]{1,14})\.([0-9])\.([0-9]{1,9})\.([^\x00]+)")


class _Place(NamedTuple):
    """Entries are ordered by this."""

    at: datetime
    source: int
    document: str
    number: int

    @classmethod
    def parse(cls, cursor: str) -> Self:
        if not (found := _ID.fullmatch(cursor)):
            raise ApiError(422, "request.invalid", "cursor: expected the `next` of a page, or the `id` of an entry")
        return cls(_EPOCH + int(found[1]) * _MILLISECOND, int(found[2]), found[4], int(found[3]))

    def __str__(self) -> str:
        return f"{(self.at - _EPOCH) // _MILLISECOND}.{self.source}.{self.number}.{self.document}"


@dataclass(frozen=True)
class _Source:
    collection: str
    category: Category
    time: str
    unique: str
    """The field that orders the documents of one millisecond."""
    having: Document
    describe: Callable[[Database, Document], Awaitable[JsonObject | None]]


async def _change(_: Database, found: Document) -> JsonObject:
    said = {name: found[name] for name in ("type", "actor", "credential", "subject")}
    return said | {"details": jsontext.loads(found["details"])}


async def _action(db: Database, found: Document) -> JsonObject | None:
    event: Event = found["event"]
    if event.type != audit.VOTE:
        return audit.of_action(event)
    step = await _voted_on(db, found["runId"], event.step_id or "", found["at"])
    return audit.of_decision(event, steps.from_document(step)) if step else None


async def _voted_on(db: Database, run_id: str, step_id: str, at: datetime) -> Document | None:
    """The record that took a vote at this time. A step that was done anew since has another, with other words."""

    def took_it(step: Document) -> bool:
        # In release 0.1.0, the one vote closed the step.
        return at in step.get("votedAt", [step.get("closedAt")])

    if (latest := await db.by_id("steps", step_digest(run_id, step_id))) and took_it(latest):
        return latest
    records = db["steps"].find({"runId": run_id, "stepId": step_id}, hint=["runId", "status", "order"])
    return next(filter(took_it, await records.to_list()), None)


async def _effect(_: Database, found: Document) -> JsonObject:
    return audit.of_effect(steps.from_document(found))


async def _message(_: Database, found: Document) -> JsonObject:
    return audit.of_message(MessageRecord.model_validate(found))


# An entry's id has its source's place in this list.
_SOURCES = [
    _Source("audit_log", "change", "at", "_id", {}, _change),
    _Source("run_events", "action", "at", "_id", {}, _action),
    _Source("steps", "effect", "closedAt", "order", _IS_EFFECT, _effect),
    _Source("messages", "effect", "createdAt", "order", {}, _message),
]
_Found = tuple[_Place, Document]
_Stream = AsyncGenerator[_Found]


async def page(
    db: Database, tenant: str, only: AuditFilter, cursor: str | None, limit: int, *, newest_first: bool
) -> Page[AuditEntry]:
    reader = _Reader(db, tenant, only, _Place.parse(cursor) if cursor else None, limit + 1, newest_first)
    names = [only.plan] if only.plan else [audit_log.NO_PLAN, *await plans.names(db, tenant)]
    streams = [
        reader.stream(number, names[start : start + MERGED_RANGES])
        for number, source in enumerate(_SOURCES)
        # An effect's actor is its run.
        if only.category in (None, source.category) and not (only.actor and source.category == "effect")
        for start in range(0, len(names), MERGED_RANGES)
    ]
    items, size = list[AuditEntry](), 0
    async with aclosing(_merged(streams, newest_first)) as merged:
        while some := [found for _ in range(_AT_ONCE) if (found := await anext(merged, None))]:
            for entry in filter(None, await asyncio.gather(*(_entry(db, *found) for found in some))):
                if len(items) == limit or size > PAGE_BYTES:
                    return Page(items=items, next=items[-1].id)
                items.append(entry)
                size += jsontext.size(entry.details)
    return Page(items=items)


async def _entry(db: Database, place: _Place, found: Document) -> AuditEntry | None:
    """None if retention is just deleting its run."""
    source = _SOURCES[place.source]
    if not (said := await source.describe(db, found)):
        return None
    where = {"plan": found["plan"] or None, "run_id": found.get("runId")}
    return AuditEntry(id=str(place), at=place.at, category=source.category, **where, **said)


async def _merged(streams: list[_Stream], newest_first: bool) -> _Stream:
    async with AsyncExitStack() as stack:
        for stream in streams:
            stack.push_async_callback(stream.aclose)
        heads = {stream: head for stream in streams if (head := await anext(stream, None))}
        while heads:
            stream = (max if newest_first else min)(heads, key=lambda one: heads[one][0])
            yield heads.pop(stream)
            if head := await anext(stream, None):
                heads[stream] = head


@dataclass(frozen=True)
class _Reader:
    db: Database
    tenant: str
    only: AuditFilter
    after: _Place | None
    batch_size: int
    """MongoDB also ends a batch at 16 MiB."""
    newest_first: bool

    async def stream(self, number: int, plan_names: list[str]) -> _Stream:
        source, only = _SOURCES[number], self.only
        wanted = (
            {"tenant": self.tenant} | ({"actors": only.actor} if only.actor else {}) | {"plan": {"$in": plan_names}}
        )
        span = {test: end for test, end in (("$gte", only.since), ("$lt", only.until)) if end}
        tests = [wanted, source.having, {source.time: span} if span else {}]
        for rest in self._ranges(number):
            # MongoDB does not merge ranges in order if the sort names a field that has only one value.
            fields = [source.unique] if source.unique in rest else [source.time, source.unique]
            async with self.db[source.collection].find(
                {"$and": [*tests, rest]},
                {"receipt": 0, "turn": 0},
                sort=[(field, -1 if self.newest_first else 1) for field in fields],
                hint=[*wanted, source.time, source.unique],
                batch_size=self.batch_size,
            ) as documents:
                async for document in documents:
                    for found in sorted(self._in(number, document), key=lambda one: one[0], reverse=self.newest_first):
                        if not self.after or (found[0] < self.after if self.newest_first else found[0] > self.after):
                            yield found

    def _ranges(self, number: int) -> list[Document]:
        """What is left of the cursor's millisecond, in which thousands of steps may have ended, and all beyond it."""
        if not (after := self.after):
            return [{}]
        source, beyond = _SOURCES[number], "$lt" if self.newest_first else "$gt"
        if number == after.source:
            same_time = {source.time: after.at, source.unique: {f"{beyond}e": after.document}}
            return [same_time, {source.time: {beyond: after.at}}]
        has_had_its_turn = (number < after.source) != self.newest_first
        return [{source.time: {beyond if has_had_its_turn else f"{beyond}e": after.at}}]

    def _in(self, number: int, document: Document) -> Iterator[_Found]:
        source = _SOURCES[number]
        place = _Place(document[source.time], number, document[source.unique], 0)
        if source.category != "action":
            yield place, document
            return
        for index, item in enumerate(jsontext.loads(document["items"])):
            if item["type"] not in audit.ACTIONS or not audit.is_action(event := Event.model_validate(item)):
                continue
            if not self.only.actor or (event.actor and event.actor.id == self.only.actor):
                yield place._replace(number=index), document | {"event": event}
