"""Stores this process's model calls, many with one write, and has them added to the totals a moment later."""

import asyncio
import logging
from contextlib import suppress

from loopplan.infra.outages import log_failure, persistently
from loopplan.infra.platform import Platform
from loopplan.store import usage
from loopplan.store.database import StoreError
from loopplan.store.usage import CallWrite

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_BATCHES = 0.025
_SECONDS_BEFORE_ADDING_UP = 1
_SWEEP_SECONDS = 60
"""The sweep finds what a process that has died left behind."""


class Ledger:
    def __init__(self, platform: Platform) -> None:
        self._db = platform.db
        self._unwritten: dict[str, CallWrite] = {}
        self._noted, self._next_write, self._uncounted = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._adding = asyncio.Lock()
        self.calls_in_flight = 0
        platform.spawn(self._keep_writing())
        platform.spawn(self._keep_adding_up())
        platform.closing.push_async_callback(self._write_the_rest)

    def note(self, call: CallWrite) -> asyncio.Event:
        """The event is set once the call is stored."""
        self._unwritten[call.id] = call
        self._noted.set()
        return self._next_write

    async def add_up(self) -> None:
        """Bring the tenants' totals up to date."""
        async with self._adding:
            await usage.add_up(self._db)

    async def _keep_writing(self) -> None:
        while True:
            await self._noted.wait()
            self._noted.clear()
            written, self._next_write = self._next_write, asyncio.Event()
            await self._write(list(self._unwritten.values()))
            written.set()
            self._uncounted.set()
            if self.calls_in_flight > 1:
                await asyncio.sleep(_SECONDS_BETWEEN_BATCHES)

    async def _write(self, calls: list[CallWrite]) -> None:
        try:
            await persistently(lambda: usage.save(self._db, calls), only_outages=True)
        except Exception as error:
            log_failure(log, "model calls could not be recorded", error)
        for call in calls:
            if self._unwritten[call.id] is call:
                del self._unwritten[call.id]

    async def _write_the_rest(self) -> None:
        try:
            if self._unwritten:
                await usage.save(self._db, list(self._unwritten.values()))
        except StoreError as error:
            log_failure(log, "model calls could not be recorded", error)

    async def _keep_adding_up(self) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_SWEEP_SECONDS):
                    await self._uncounted.wait()
            await asyncio.sleep(_SECONDS_BEFORE_ADDING_UP)
            self._uncounted.clear()
            try:
                await self.add_up()
            except Exception as error:
                log_failure(log, "model calls could not be added up, and will be later", error)
