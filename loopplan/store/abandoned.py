"""Ends the transactions of processes that died or froze in the middle of one.

MongoDB keeps such a transaction for a minute or more, and until then rolls back every other that writes one of its
documents. Ending one is always safe: it is undone whole, and an owner that is still there tries it again.
"""

import asyncio
import logging
from typing import Any

from pymongo import AsyncMongoClient
from pymongo.errors import OperationFailure

log = logging.getLogger(__name__)

APP_NAME = "loopplan"
_STILL_SECONDS = 2


class Abandoned:
    def __init__(self, client: AsyncMongoClient[dict[str, Any]]) -> None:
        self._admin = client.admin
        self._looking = False

    async def end(self) -> None:
        """For a transaction that keeps being rolled back. One caller looks, and the others go on trying."""
        if self._looking:
            return
        self._looking = True
        try:
            if not (before := await self._idle()):
                return
            await asyncio.sleep(_STILL_SECONDS)
            if still := [{"id": one["id"]} for one in await self._idle() if one in before]:
                await self._admin.command("killSessions", still)
                log.warning("ended %d transactions that another process had left open", len(still))
        except OperationFailure as error:
            log.warning("transactions that were left open stay until MongoDB ends them: %s", error)
        finally:
            self._looking = False

    async def _idle(self) -> list[dict[str, Any]]:
        """This database user's own open transactions, which takes no privilege to list or to end."""
        progress = {"number": "$transaction.parameters.txnNumber", "active": "$transaction.timeActiveMicros"}
        pipeline: list[dict[str, Any]] = [
            {"$currentOp": {"idleSessions": True}},
            {"$match": {"type": "idleSession", "appName": APP_NAME}},
            {"$project": {"id": "$lsid.id", **progress}},
        ]
        found = await self._admin.aggregate(pipeline, readConcern={"level": "local"})
        return await found.to_list()
