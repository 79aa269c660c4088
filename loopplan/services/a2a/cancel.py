"""Cancels the tasks that nobody waits for any more. It is an outbox, so a slow agent holds up no run."""

import asyncio
import logging
from datetime import timedelta

from loopplan.base import jsontext
from loopplan.connectors.failures import DeliveryFailed
from loopplan.model.a2a import RemoteTask
from loopplan.model.messages import Event
from loopplan.model.runs import RunRecord
from loopplan.services.a2a import tasks
from loopplan.services.container import Services
from loopplan.store import remote_tasks
from loopplan.store.changes import SWEEP_SECONDS
from loopplan.store.database import StoreError

log = logging.getLogger(__name__)

_AT_ONCE = 100
_BETWEEN_TRIES = timedelta(minutes=1)
_MOST_TRIES = 10


async def abandon_tasks(services: Services, run: RunRecord) -> None:
    """For a run that has ended. One that was terminated runs no code of its own that could do this."""
    await remote_tasks.abandon_those_of_run(services.db, run.run_id)


class Canceller:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._room = asyncio.Semaphore(_AT_ONCE)

    def start(self) -> None:
        self._services.repeat(self._sweep, SWEEP_SECONDS, remote_tasks.CANCEL_TOPIC)

    async def _sweep(self) -> None:
        while task := await remote_tasks.take_abandoned(self._services.db, _BETWEEN_TRIES):
            await self._room.acquire()
            self._services.spawn(self._try(task))

    async def _try(self, task: RemoteTask) -> None:
        try:
            await self._cancel(task)
        except StoreError as error:
            log.warning("a task of %s stays to be cancelled: %r", task.errand.agent_id, error)
        finally:
            self._room.release()

    async def _cancel(self, task: RemoteTask) -> None:
        services, errand = self._services, task.errand
        kind, code, message = "a2a.cancelled", None, f"the task {task.task_id[:256]}"
        try:
            await (await tasks.holder_of(services, task)).cancel(task.task_id)
        except DeliveryFailed as error:
            if error.retryable and task.cancel_tries < _MOST_TRIES:
                return
            kind, code, message = "a2a.cancel_failed", error.code, f"{message}: {error.message}"
        if errand.run_id:
            event = Event(type=kind, step_id=errand.step_id, node_id=errand.node_id, code=code, message=message)
            await services.journal.note(errand.run_id, jsontext.digest([errand.key, kind])[:32], event)
        await remote_tasks.close(services.db, task)
