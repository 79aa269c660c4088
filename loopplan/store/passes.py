"""The console's passes: sessions and one-time links. Each stands in for a key, and is stored only as a hash."""

from datetime import datetime
from typing import Literal

from pymongo import IndexModel

from loopplan.base import clock
from loopplan.store.database import Database, Document

INDEXES = {"passes": [IndexModel("expiresAt", expireAfterSeconds=0)]}
Kind = Literal["session", "link"]


async def add(db: Database, kind: Kind, pass_hash: str, key_hash: str, expires_at: datetime) -> None:
    await db["passes"].insert_one({"_id": pass_hash, "kind": kind, "keyHash": key_hash, "expiresAt": expires_at})


async def key_hash(db: Database, kind: Kind, pass_hash: str) -> str | None:
    found = await db["passes"].find_one(_valid(kind, pass_hash))
    return found["keyHash"] if found else None


async def take(db: Database, kind: Kind, pass_hash: str) -> str | None:
    """Remove a pass. Only one of any number of callers gets its key's hash."""
    found = await db["passes"].find_one_and_delete(_valid(kind, pass_hash))
    return found["keyHash"] if found else None


def _valid(kind: Kind, pass_hash: str) -> Document:
    # MongoDB deletes what has expired a minute or more late.
    return {"_id": pass_hash, "kind": kind, "expiresAt": {"$gt": clock.now()}}
