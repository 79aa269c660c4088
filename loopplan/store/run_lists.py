"""Lists and searches runs, newest first.

Several indexes may lead to the runs that a filter wants: that of each word, of the starter, of the plan and status, or
of who may read them. MongoDB would choose by the query's shape, and so treat a rare word like a common one. Here each
path is sampled instead, and the page is read along the one with the fewest runs, with the rest of the filter on top.
"""

import asyncio
import re
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from typing import get_args

from loopplan.base.shapes import Model, Page, actors_named
from loopplan.base.words import words_of_query
from loopplan.model.messages import Status
from loopplan.model.runs import RunHead
from loopplan.model.visibility import VisibleRuns
from loopplan.store import plans, runs, steps
from loopplan.store.database import MERGED_RANGES, Database, Document

_STATUSES = list(get_args(Status))
_SAMPLE, _WORDS_SAMPLED = 100, 8
_RUN_ID = re.compile(r"(?:(.+)-)?([0-9a-f]{16}|[0-9a-f]{20})")
_NEWEST_FIRST = [("order", -1)]


class RunFilter(Model):
    plan: str | None = None
    status: Status | None = None
    key: str | None = None
    waiting_on: str | None = None
    started_by: str | None = None
    q: str = ""
    since: datetime | None = None
    until: datetime | None = None


@dataclass(frozen=True)
class _Scan:
    index: list[str]
    bounds: Document


_Path = list[_Scan]
"""Scans that together reach every run that the filter wants."""


@dataclass(frozen=True)
class _Share:
    """The runs that a caller reads in one way: all of them, those with certain `readers`, or with certain `asked`."""

    field: str | None = None
    names: Collection[str] = ()

    def test(self) -> Document:
        """Like `_has_words`, it is not to be looked up in an index."""
        shared = {"$setIntersection": [{"$literal": sorted(self.names)}, {"$ifNull": [f"${self.field}", []]}]}
        return {"$expr": {"$ne": [shared, []]}} if self.field else {}

    def forms_of(self, word: str) -> list[str]:
        """Someone who was only asked to decide reads a run's key and not its input, so only the key may match."""
        return [runs.key_word(word), *([] if self.field == "asked" else [word])]


async def page(db: Database, visible: VisibleRuns, only: RunFilter, cursor: str | None, limit: int) -> Page[RunHead]:
    span = {"tenant": visible.tenant} | _span(only, cursor)
    equal = {name: value for name, value in only.model_dump(include={"plan", "status", "key"}).items() if value}
    tests, words = [span | equal], words_of_query(only.q)
    among = await _waiting_on(db, visible.tenant, only.waiting_on) if only.waiting_on else None
    if among is not None:
        tests.append({"_id": {"$in": among}})
    if only.started_by:
        tests.append({"startedBy.id": only.started_by})
    named = await _ids_meant_by(db, visible.tenant, only.q)

    async def newest(scan: _Scan, *more: Document) -> list[Document]:
        query = {"$and": [scan.bounds, *tests, *more]}
        return await db["runs"].find(query, runs.BRIEF, sort=_NEWEST_FIRST, limit=limit + 1, hint=scan.index).to_list()

    async def newest_of(share: _Share) -> list[Document]:
        reads = [newest(_by_id(named), share.test())] if named else []
        if words or not only.q.strip():
            paths = _paths(share, only, equal, words) if among is None else [[_by_id(among)]]
            for scan in await _narrowest(db, span, paths):
                reads.append(newest(scan, _has_words(share, words), share.test()))
        return [run for some in await asyncio.gather(*reads) for run in some]

    found = {run["order"]: run for some in await asyncio.gather(*map(newest_of, _shares(visible))) for run in some}
    orders = sorted(found, reverse=True)
    items = [RunHead.model_validate(found[order]) for order in orders[:limit]]
    return Page(items=items, next=orders[limit - 1] if len(orders) > limit else None)


def _shares(visible: VisibleRuns) -> list[_Share]:
    if visible.everything:
        return [_Share()]
    return [_Share(field, names) for field, names in (("readers", visible.readers), ("asked", visible.asked)) if names]


def _span(only: RunFilter, cursor: str | None) -> Document:
    ends = [end for end in (cursor, only.until and runs.order_at(only.until)) if end]
    span = ({"$lt": min(ends)} if ends else {}) | ({"$gte": runs.order_at(only.since)} if only.since else {})
    return {"order": span} if span else {}


def _has_words(share: _Share, words: list[str]) -> Document:
    """As an expression, which MongoDB cannot look up in the index in place of the word that was chosen."""
    stored = {"$ifNull": ["$words", []]}
    each = [{"$or": [{"$in": [{"$literal": form}, stored]} for form in share.forms_of(word)]} for word in words]
    return {"$expr": {"$and": each}} if each else {}


async def _waiting_on(db: Database, tenant: str, name: str) -> list[str]:
    """The runs with a step that waits for this member or agent, and the runs above those."""
    own = await steps.runs_waiting_on(db, tenant, name)
    children = db["runs"].find({"_id": {"$in": own}, "lineage": {"$exists": True}}, ["lineage"], hint="_id_")
    return list({*own, *[above async for run in children for above in run["lineage"][::2]]})


async def _ids_meant_by(db: Database, tenant: str, q: str) -> list[str]:
    """A run's id is its plan's name and some digits, and lists show the digits alone."""
    if not (found := _RUN_ID.fullmatch(q.strip().casefold())):
        return []
    return [f"{plan}-{found[2]}" for plan in await plans.names(db, tenant) if found[1] in (None, plan.casefold())]


def _by_id(run_ids: list[str]) -> _Scan:
    return _Scan(["_id"], {"_id": {"$in": run_ids}})


def _paths(share: _Share, only: RunFilter, equal: Document, words: list[str]) -> list[_Path]:
    if only.key:
        return [[_Scan(["tenant", "key", "order"], {"key": only.key})]]
    longest = sorted(words, key=len, reverse=True)[:_WORDS_SAMPLED]
    paths = [[_Scan(["tenant", "words", "order"], {"words": {"$in": share.forms_of(word)}})] for word in longest]
    if only.started_by:
        paths.append(_by_name("readers", actors_named(only.started_by), equal))
    if share.field:
        paths.append(_by_name(share.field, share.names, equal))
    elif not paths or (equal and not only.started_by):
        paths.append([_Scan(["tenant", *equal, "order"], equal)])
    return paths


def _by_name(field: str, names: Collection[str], equal: Document) -> _Path:
    # With every status named, one index serves both the lists that have a status and those that have none.
    index = ["tenant", field, *(["plan"] if "plan" in equal else []), "status", "order"]
    bounds, listed, at_once = {"status": {"$in": _STATUSES}} | equal, sorted(names), MERGED_RANGES // len(_STATUSES)
    return [
        _Scan(index, bounds | {field: {"$in": listed[start : start + at_once]}})
        for start in range(0, len(listed), at_once)
    ]


async def _narrowest(db: Database, span: Document, paths: list[_Path]) -> _Path:
    """The path whose newest runs reach furthest back, or that has too few for a sample."""

    async def reach(scan: _Scan) -> str:
        found = db["runs"].find(
            span | scan.bounds, {"_id": 0, "order": 1}, sort=_NEWEST_FIRST, skip=_SAMPLE, limit=1, hint=scan.index
        )
        return max([run["order"] async for run in found], default="")

    if len(paths) == 1:
        return paths[0]
    reaches = await asyncio.gather(*(asyncio.gather(*map(reach, path)) for path in paths))
    return min(zip(paths, reaches, strict=True), key=lambda pair: max(pair[1], default=""))[0]
