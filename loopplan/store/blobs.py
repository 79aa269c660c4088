"""Payloads too large for Temporal's history, named by their content."""

import hashlib

from pymongo import IndexModel

from loopplan.base import clock, limits
from loopplan.store.database import Database

INDEXES = {"blobs": [IndexModel(["name", "part"]), IndexModel("workflow")]}
_PART_BYTES = 8 * limits.MIB


async def put(db: Database, workflow_id: str, content: bytes) -> str:
    name = hashlib.sha256(workflow_id.encode() + b"\0" + content).hexdigest()
    for part, start in enumerate(range(0, len(content), _PART_BYTES)):
        piece = content[start : start + _PART_BYTES]
        record = {"name": name, "part": part, "workflow": workflow_id, "at": clock.now(), "content": piece}
        await db["blobs"].update_one({"_id": f"{name}:{part}"}, {"$setOnInsert": record}, upsert=True)
    return name


async def get(db: Database, name: str) -> bytes | None:
    parts = await db["blobs"].find({"name": name}).sort("part").to_list()
    return b"".join(part["content"] for part in parts) if parts else None
