"""A tenant's members, scopes, agents, skills and triggers, kept alike so that one query resolves any names."""

from collections.abc import Collection
from typing import TypeVar

from pymongo import IndexModel
from pymongo.collation import Collation, CollationStrength

from loopplan.base import clock
from loopplan.base.shapes import Page
from loopplan.model.directory import Listed
from loopplan.store import subscriptions
from loopplan.store.database import Database, Transaction

L = TypeVar("L", bound=Listed)

_ANY_CASE = Collation("en", strength=CollationStrength.SECONDARY)
INDEXES = {
    "directory": [
        IndexModel(["tenant", "kind", "id"]),
        IndexModel(["tenant", "names"], name="names_in_any_case", collation=_ANY_CASE),
    ]
}
ACCESS_TOPIC = "access"
"""Announced when a key or a role may have changed."""


async def put(db: Database, tx: Transaction, tenant: str, document: Listed) -> None:
    record = {
        "tenant": tenant,
        "kind": document.kind,
        "id": document.id,
        "names": document.names(),
        "body": document.model_dump_json(exclude_unset=True),
        "updatedAt": clock.now(),
    }
    place = {"_id": _place(tenant, type(document), document.id)}
    await db["directory"].replace_one(place, record, upsert=True, session=tx.session)
    tx.topics.add(ACCESS_TOPIC)
    if document.kind == "Agent":
        # Whether it is active decides whom a state write wakes.
        await subscriptions.revise(db, tx, tenant)


async def remove(db: Database, tx: Transaction, tenant: str, kind: type[Listed], name: str) -> bool:
    result = await db["directory"].delete_one({"_id": _place(tenant, kind, name)}, session=tx.session)
    return result.deleted_count == 1


async def get(db: Database, tenant: str, kind: type[L], name: str) -> L | None:
    record = await db["directory"].find_one({"_id": _place(tenant, kind, name)})
    return kind.from_stored(record["body"]) if record else None


async def page(db: Database, tenant: str, kind: type[L], cursor: str | None, limit: int) -> Page[L]:
    query = {"tenant": tenant, "kind": kind.kind_name()}
    return await db.page("directory", query, "id", lambda r: kind.from_stored(r["body"]), cursor, limit)


async def named(db: Database, tenant: str, names: Collection[str], kinds: Collection[type[L]]) -> list[L]:
    """Every document of these kinds that goes by one of the names. A member may go by it in another letter case."""
    by_kind, wanted = {kind.kind_name(): kind for kind in kinds}, set(names)
    found = (
        await db["directory"].find({"tenant": tenant, "names": {"$in": list(wanted)}}, collation=_ANY_CASE).to_list()
    )
    # The collation also applies to the tenant, so that is compared again.
    own = (record for record in found if record["tenant"] == tenant and record["kind"] in by_kind)
    return [by_kind[r["kind"]].from_stored(r["body"]) for r in own if r["kind"] == "Member" or r["id"] in wanted]


def _place(tenant: str, kind: type[Listed], name: str) -> str:
    return f"{tenant}/{kind.kind_name()}/{name}"
