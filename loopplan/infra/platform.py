"""One process's connections and background tasks, among them the draining of outboxes."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AsyncExitStack
from typing import Any, TypeVar

from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode, TLSConfig

from loopplan.base.errors import ApiError
from loopplan.base.settings import Settings
from loopplan.infra.outages import log_failure
from loopplan.infra.payloads import data_converter
from loopplan.store.database import Database

T = TypeVar("T")
log = logging.getLogger(__name__)


class Platform:
    def __init__(self, settings: Settings, db: Database) -> None:
        self.settings = settings
        self.db = db
        self._temporal: Client | None = None
        self.closing = AsyncExitStack()
        """Where a service registers what must be closed with the platform."""
        self._tasks: set[asyncio.Task[Any]] = set()

    @property
    def temporal(self) -> Client:
        if self._temporal is None:
            raise RPCError("no connection has been made yet", RPCStatusCode.UNAVAILABLE, b"")
        return self._temporal

    async def connect(self, *, wait_for_temporal: bool) -> None:
        """A worker needs Temporal from the start; the API serves what it can without it."""
        self.spawn(self.db.changes.follow())
        if not await self._reach_temporal():
            reaching = self.spawn(self._keep_trying())
            if wait_for_temporal:
                await reaching

    async def _keep_trying(self) -> None:
        while not await self._reach_temporal():
            await asyncio.sleep(0.5)

    async def _reach_temporal(self) -> bool:
        """Make the first connection. The client makes any later one by itself."""
        settings = self.settings
        api_key = settings.temporal_api_key.get_secret_value() if settings.temporal_api_key else None
        try:
            async with asyncio.timeout(5):
                self._temporal = await Client.connect(
                    settings.temporal_address,
                    namespace=settings.temporal_namespace,
                    tls=_tls(settings),
                    api_key=api_key,
                    data_converter=data_converter(self.db),
                )
        except (RuntimeError, TimeoutError) as error:
            log.warning("waiting for Temporal at %s: %r", settings.temporal_address, error)
        except ValueError as error:
            raise ApiError(500, "settings.invalid", f"LOOPPLAN_TEMPORAL_ADDRESS: {error}") from None
        return self._temporal is not None

    def spawn(self, work: Coroutine[Any, Any, T], expected: tuple[type[Exception], ...] = ()) -> asyncio.Task[T]:
        """Run work in the background until it ends or the platform closes.

        A failure is logged, unless it is a refusal or another `expected` error, which is for whoever awaits the task.
        """

        def ended(task: asyncio.Task[T]) -> None:
            self._tasks.discard(task)
            error = None if task.cancelled() else task.exception()
            if error and not isinstance(error, (ApiError, *expected)):
                log_failure(log, f"{_name_of(work)} failed", error)

        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(ended)
        return task

    def repeat(self, work: Callable[[], Awaitable[object]], seconds: float, topic: str = "") -> None:
        """Do work now, whenever the topic is announced, and at least every so many seconds, through any error."""

        async def rounds() -> None:
            while True:
                with self.db.changes.listen(topic) as announced:
                    try:
                        await work()
                    except Exception as error:
                        log_failure(log, f"{_name_of(work)} failed", error)
                        await asyncio.sleep(1)
                    else:
                        await announced.wait(seconds)

        self.spawn(rounds())

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self.closing.aclose()


def _name_of(work: object) -> str:
    return getattr(work, "__qualname__", "background work")


def _tls(settings: Settings) -> TLSConfig | bool:
    files = settings.temporal_tls_ca_file, settings.temporal_tls_cert_file, settings.temporal_tls_key_file
    if not (any(files) or settings.temporal_tls_server_name):
        return settings.temporal_tls or settings.temporal_api_key is not None
    authority, certificate, key = (file.read_bytes() if file else None for file in files)
    return TLSConfig(
        server_root_ca_cert=authority,
        client_cert=certificate,
        client_private_key=key,
        domain=settings.temporal_tls_server_name,
    )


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
