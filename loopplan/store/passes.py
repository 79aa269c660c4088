"""What a browser can hold a token for: sessions, invitations and unfinished sign-ins. Only a token's hash is stored."""

from datetime import datetime
from typing import ClassVar, TypeVar

from pymongo import IndexModel

from loopplan.base import clock
from loopplan.base.shapes import Actor, Model, Page
from loopplan.model.access import Account, Credential
from loopplan.store import keys
from loopplan.store.database import Database, Document, Transaction

INDEXES = {
    "passes": [
        IndexModel("expiresAt", expireAfterSeconds=0),
        IndexModel(["tenant", "member"]),
        IndexModel(["tenant", "kind", "id"]),
        IndexModel("keyHash"),
    ]
}


class Pass(Model):
    kind: ClassVar[str]
    expires_at: datetime


class ConsoleSession(Pass):
    """A session that an earlier release stored has only `key_hash`."""

    kind = "session"
    tenant: str = ""
    member: str = ""
    credential: Credential | None = None
    key_hash: str | None = None
    """Set if it was opened with a key, and so ends with that key."""


class Invitation(Pass):
    kind = "invitation"
    id: str
    tenant: str
    member: str
    issued_by: Actor | None = None


class PendingSignIn(Pass):
    """The OIDC provider has vouched for someone, who has yet to choose a tenant."""

    kind = "pending"
    account: Account


P = TypeVar("P", bound=Pass)


async def add(db: Database, tx: Transaction, token_hash: str, record: Pass) -> None:
    document = {"_id": token_hash, "kind": record.kind, **record.model_dump(exclude_none=True)}
    await db["passes"].insert_one(document, session=tx.session)


async def get(db: Database, shape: type[P], token_hash: str) -> P | None:
    found = await db["passes"].find_one({"_id": token_hash} | _valid(shape))
    return shape.model_validate(found) if found else None


async def take(db: Database, tx: Transaction, shape: type[P], token_hash: str) -> P | None:
    """Remove a pass. Only one of any number of callers gets it."""
    found = await db["passes"].find_one_and_delete({"_id": token_hash} | _valid(shape), session=tx.session)
    return shape.model_validate(found) if found else None


async def extend(db: Database, token_hash: str, expires_at: datetime) -> None:
    await db["passes"].update_one({"_id": token_hash}, {"$max": {"expiresAt": expires_at}})


async def invitations(db: Database, tenant: str, cursor: str | None, limit: int) -> Page[Invitation]:
    query = {"tenant": tenant} | _valid(Invitation)
    return await db.page("passes", query, "id", Invitation.model_validate, cursor, limit)


async def take_invitation(db: Database, tx: Transaction, tenant: str, invitation_id: str) -> Invitation | None:
    query = {"tenant": tenant, "id": invitation_id} | _valid(Invitation)
    found = await db["passes"].find_one_and_delete(query, session=tx.session)
    return Invitation.model_validate(found) if found else None


async def end_all(db: Database, tx: Transaction, tenant: str, member_id: str) -> None:
    """Remove a member's sessions, and the invitations for them."""
    await db["passes"].delete_many({"tenant": tenant, "member": member_id}, session=tx.session)
    of_earlier_releases = {"keyHash": {"$in": await keys.hashes_of(db, tx, tenant, member_id)}}
    await db["passes"].delete_many(of_earlier_releases, session=tx.session)


async def end_invitations_from(db: Database, tx: Transaction, tenant: str, issuer: Actor) -> None:
    query = {"tenant": tenant, "kind": Invitation.kind, "issuedBy.type": issuer.type, "issuedBy.id": issuer.id}
    await db["passes"].delete_many(query, session=tx.session)


def _valid(shape: type[Pass]) -> Document:
    # MongoDB deletes what has expired a minute or more late.
    return {"kind": shape.kind, "expiresAt": {"$gt": clock.now()}}
