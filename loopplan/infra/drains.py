"""Drains an outbox in partitions, so that none waits behind another's backlog."""

import logging
from collections.abc import Awaitable, Callable

from loopplan.infra.outages import log_failure
from loopplan.infra.platform import Platform

log = logging.getLogger(__name__)


class Drains:
    """Runs at most one task for each partition. A request that comes while that task is busy is not lost."""

    def __init__(self, platform: Platform, name: str, drain_batch: Callable[[str], Awaitable[bool]]) -> None:
        """`drain_batch` handles some of a partition's entries, and says whether there may be more."""
        self._platform, self._name, self._drain_batch = platform, name, drain_batch
        self._running: set[str] = set()
        self._requested: set[str] = set()

    def request(self, partition: str) -> None:
        self._requested.add(partition)
        if partition not in self._running:
            self._running.add(partition)
            self._platform.spawn(self._drain(partition))

    async def _drain(self, partition: str) -> None:
        try:
            while partition in self._requested:
                self._requested.discard(partition)
                if await self._drain_batch(partition):
                    self._requested.add(partition)
        except Exception as error:
            log_failure(log, f"the {self._name} could not be drained, and will be tried again", error)
        finally:
            self._running.discard(partition)
            self._requested.discard(partition)
