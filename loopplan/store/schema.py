"""Opens the database: checks its format version, migrates it and creates the indexes."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib import import_module

from pymongo import IndexModel, ReturnDocument
from pymongo.errors import ConfigurationError, ConnectionFailure, OperationFailure

from loopplan.base.errors import ApiError
from loopplan.store import migrations
from loopplan.store.database import Database

FORMAT = 3
_MODULES_WITH_INDEXES = """
    accounts audit audit_log
    agent_runs attempts blobs changes dialogues directory events keys leases metrics passes plans remote_tasks
    run_ends runs schedules state steps subscriptions usage waits wakes
"""


def declared_indexes() -> dict[str, list[IndexModel]]:
    """Every collection, with its indexes."""
    declared: dict[str, list[IndexModel]] = {}
    for name in _MODULES_WITH_INDEXES.split():
        for collection, indexes in import_module(f"loopplan.store.{name}").INDEXES.items():
            declared.setdefault(collection, []).extend(indexes)
    return declared


@asynccontextmanager
async def open_database(uri: str) -> AsyncIterator[Database]:
    try:
        db = Database(uri)
    except (ConfigurationError, ValueError) as error:
        raise ApiError(500, "settings.invalid", f"LOOPPLAN_MONGO_URI: {error}") from None
    async with db.client:
        try:
            await _check(db)
            await asyncio.gather(*(db[name].create_indexes(some) for name, some in declared_indexes().items() if some))
        except (ConnectionFailure, OperationFailure) as error:
            raise ApiError(503, "store.unavailable", f"cannot use MongoDB at LOOPPLAN_MONGO_URI: {error}") from None
        yield db


async def _check(db: Database) -> None:
    hello = await db.client.admin.command("hello")
    if "setName" not in hello and hello.get("msg") != "isdbgrid":
        raise ApiError(500, "store.not_replicated", "MongoDB must be a replica set; one node will do")
    stamp = await db["meta"].find_one_and_update(
        migrations.STAMP, {"$setOnInsert": {"version": FORMAT}}, upsert=True, return_document=ReturnDocument.AFTER
    )
    if stamp and stamp["version"] > FORMAT:
        message = f"the database has format {stamp['version']} and this release reads up to {FORMAT}: upgrade loopplan"
        raise ApiError(500, "store.too_new", message)
    if stamp:
        await migrations.migrate(db, stamp, FORMAT)
