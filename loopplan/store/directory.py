"""A tenant's members, scopes, agents and other documents, kept alike so that one query resolves any names."""

import json
from collections.abc import Callable, Collection
from typing import TypeVar

from pydantic.alias_generators import to_snake
from pymongo import IndexModel, UpdateOne
from pymongo.collation import Collation, CollationStrength

from loopplan.base import clock
from loopplan.base.shapes import Page
from loopplan.model.access import Caller
from loopplan.model.audit import difference
from loopplan.model.directory import FormerMember, Listed, Member, email_key
from loopplan.store import audit_log, subscriptions
from loopplan.store.database import Database, Document, Transaction

L = TypeVar("L", bound=Listed)

_ANY_CASE = Collation("en", strength=CollationStrength.SECONDARY)
INDEXES = {
    "directory": [
        IndexModel(["tenant", "kind", "id"]),
        IndexModel(["tenant", "names"], name="names_in_any_case", collation=_ANY_CASE),
        IndexModel("keyId"),
        IndexModel(["tenant", "delegate"], partialFilterExpression={"delegate": {"$exists": True}}),
        IndexModel(["email", "tenant"], unique=True, partialFilterExpression={"email": {"$exists": True}}),
    ]
}
ACCESS_TOPIC = "access"
"""Announced when a key, a role or who reads what may have changed."""


async def put(db: Database, tx: Transaction, by: Caller, document: Listed) -> None:
    tenant = by.tenant
    record: Document = {
        "tenant": tenant,
        "kind": document.kind,
        "id": document.id,
        "names": document.names(),
        "body": document.model_dump_json(exclude_unset=True),
        "updatedAt": clock.now(),
    }
    if isinstance(document, Member):
        searched = {
            "delegate": document.away and document.away.delegate,
            "manager": document.manager,
            "email": document.email and email_key(document.email),
        }
        record |= {name: value for name, value in searched.items() if value}
    place = {"_id": _place(tenant, type(document), document.id)}
    old = await db["directory"].find_one_and_replace(place, record, upsert=True, session=tx.session)
    if not isinstance(document, FormerMember):
        await _audit(db, tx, by, document.from_stored(old["body"]) if old else None, document)
    tx.topics.add(ACCESS_TOPIC)
    if document.kind in ("Agent", "Hook"):
        # Whether an agent is active decides whom a state write wakes, and a hook's path decides who may write.
        await subscriptions.revise(db, tx, tenant)


async def remove(db: Database, tx: Transaction, by: Caller, kind: type[Listed], name: str) -> None:
    if old := await db["directory"].find_one_and_delete({"_id": _place(by.tenant, kind, name)}, session=tx.session):
        await _audit(db, tx, by, kind.from_stored(old["body"]), None)
    tx.topics.add(ACCESS_TOPIC)
    if kind.kind_name() == "Hook":
        await subscriptions.revise(db, tx, by.tenant)


async def _audit(db: Database, tx: Transaction, by: Caller, old: Listed | None, new: Listed | None) -> None:
    """A document that is applied again unchanged leaves no entry."""
    document, details = new or old, difference(old, new)
    if document and (details or not (old and new)):
        verb = "removed" if not new else "changed" if old else "created"
        await audit_log.record(db, tx, by, f"{to_snake(document.kind)}.{verb}", document.id, details)


async def lock(db: Database, tx: Transaction, tenant: str, kind: type[L], name: str) -> L | None:
    """Read a document by writing to it, so that this transaction conflicts with any that changes or removes it."""
    place = {"_id": _place(tenant, kind, name)}
    record = await db["directory"].find_one_and_update(place, {"$inc": {"locks": 1}}, session=tx.session)
    return kind.from_stored(record["body"]) if record else None


async def every(db: Database, tenant: str, kind: type[L], tx: Transaction | None = None) -> list[L]:
    found = db["directory"].find({"tenant": tenant, "kind": kind.kind_name()}, session=tx.session if tx else None)
    return [kind.from_stored(record["body"]) async for record in found]


async def referring_to(db: Database, tx: Transaction, tenant: str, member_id: str) -> list[Member]:
    """The members whose delegate or manager this is."""
    query = {"tenant": tenant, "kind": "Member", "$or": [{"delegate": member_id}, {"manager": member_id}]}
    return [Member.from_stored(record["body"]) async for record in db["directory"].find(query, session=tx.session)]


async def with_email(db: Database, address: str, tx: Transaction | None = None) -> dict[str, Member]:
    """The member who has this address in each tenant, by the tenant."""
    found = db["directory"].find({"email": email_key(address)}, session=tx.session if tx else None)
    return {record["tenant"]: Member.from_stored(record["body"]) async for record in found}


async def names_of_members(db: Database, tenant: str, ids: Collection[str]) -> dict[str, str | None]:
    """Former members are included, unless their id is in use again."""
    places = [_place(tenant, kind, name) for name in ids for kind in (Member, FormerMember)]
    found = await db["directory"].find({"_id": {"$in": places}}, ["kind", "id", "body"]).to_list()
    found.sort(key=lambda record: record["kind"] == "Member")
    return {record["id"]: json.loads(record["body"]).get("name") for record in found}


async def with_delegates(db: Database, tenant: str) -> list[Member]:
    """The members who have named a delegate, though their absence may be over."""
    found = db["directory"].find({"tenant": tenant, "delegate": {"$exists": True}})
    return [Member.from_stored(record["body"]) async for record in found]


async def rewrite_for_key(db: Database, key_id: str, rewrite: Callable[[str, str], str | None]) -> None:
    """Replace the body of each document that is not known to be under this key. `rewrite` takes its kind and body.

    A document stays as it is if `rewrite` gives None, or if it has changed meanwhile.
    """
    async with db["directory"].find({"keyId": {"$ne": key_id}}, ["kind", "body"]) as found:
        while records := await found.to_list(500):
            bodies = ((record, rewrite(record["kind"], record["body"])) for record in records)
            if changes := [
                UpdateOne(record, {"$set": {"body": body, "keyId": key_id}}) for record, body in bodies if body
            ]:
                await db["directory"].bulk_write(changes)


async def get(db: Database, tenant: str, kind: type[L], name: str) -> L | None:
    record = await db.by_id("directory", _place(tenant, kind, name))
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
