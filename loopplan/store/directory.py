"""A tenant's members, scopes, agents, skills and triggers, kept alike so that one query resolves any names."""

from collections.abc import Collection
from typing import TypeVar

from pymongo import IndexModel

from loopplan import clock
from loopplan.directory.documents import Listed
from loopplan.shapes import Page
from loopplan.store import subscriptions
from loopplan.store.database import Database, Transaction

L = TypeVar("L", bound=Listed)

INDEXES = {"directory": [IndexModel(["tenant", "kind", "id"]), IndexModel(["tenant", "names"])]}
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
    return kind.model_validate_json(record["body"]) if record else None


async def page(db: Database, tenant: str, kind: type[L], cursor: str | None, limit: int) -> Page[L]:
    query = {"tenant": tenant, "kind": kind.kind_name()}
    return await db.page("directory", query, "id", lambda r: kind.model_validate_json(r["body"]), cursor, limit)


async def named(db: Database, tenant: str, names: Collection[str], kinds: Collection[type[L]]) -> list[L]:
    """Every document of these kinds that goes by one of the names."""
    by_kind = {kind.kind_name(): kind for kind in kinds}
    found = await db["directory"].find({"tenant": tenant, "names": {"$in": list(names)}}).to_list()
    return [by_kind[r["kind"]].model_validate_json(r["body"]) for r in found if r["kind"] in by_kind]


def _place(tenant: str, kind: type[Listed], name: str) -> str:
    return f"{tenant}/{kind.kind_name()}/{name}"
