"""Hands a task to an A2A agent once, follows it in short rounds that any worker can take, and cancels it if need be."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from datetime import timedelta
from typing import TYPE_CHECKING

from loopplan.agents.slots import RetryAfter
from loopplan.base import clock, jsontext, lazy_imports
from loopplan.connectors.bulkhead import Throttled
from loopplan.connectors.failures import DeliveryFailed
from loopplan.model.a2a import Address, Question, RemoteTask, TaskOwner, TaskProgress, address_of
from loopplan.model.agents import Agent
from loopplan.model.messages import Event
from loopplan.model.runs import RunRecord
from loopplan.services.container import Services
from loopplan.services.facades.at_most_once import Wanted
from loopplan.store import directory, remote_tasks
from loopplan.store.changes import SWEEP_SECONDS
from loopplan.store.database import StoreError

if TYPE_CHECKING:
    from loopplan.connectors.a2a.client import RemoteAgent

_LIVE_SECONDS = 15
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.5, 60


async def connect(services: Services, address: Address) -> "RemoteAgent":
    await lazy_imports.preload("loopplan.connectors.a2a.client")
    from loopplan.connectors.a2a.client import RemoteAgent

    token = address.token and services.cipher.decrypt(address.token)
    return RemoteAgent(await services.http(), services.agent_cards, Address(address.url, token))


async def holder_of(services: Services, task: RemoteTask) -> "RemoteAgent":
    agent = await directory.get(services.db, task.owner.tenant, Agent, task.owner.agent_id)
    return await connect(services, address_of(agent, task.url))


async def begin(
    services: Services,
    owner: TaskOwner,
    agent: Agent,
    question: Question,
    wanted: Wanted,
    on_taken: Callable[[TaskProgress], Awaitable[None]] | None = None,
) -> TaskProgress | RetryAfter:
    """The first round. Raises DeliveryFailed or Throttled."""
    if not (url := agent.a2a_endpoint):
        raise DeliveryFailed("a2a.no_endpoint", f'the agent "{agent.id}" no longer has an a2aEndpoint')
    remote, shares, task = await connect(services, address_of(agent, url)), services.bulkhead, None
    share = ExitStack()

    async def taken(first: TaskProgress) -> float:
        nonlocal task
        if first.task_id:
            task = remote_task(owner, url, first)
            await remote_tasks.put(services.db, task)
        if on_taken:
            await on_taken(first)
        # Whoever gave the task up while the message was on its way found no task to cancel.
        if task and not await wanted():
            await remote_tasks.abandon(services.db, owner.key)
            return 0
        # Following has a share of its own, so that long tasks do not keep new ones from being sent.
        share.close()
        with suppress(Throttled):
            share.enter_context(shares.take(owner.tenant, url, "following"))
            return _LIVE_SECONDS
        return 0

    async def send() -> TaskProgress:
        with share:
            share.enter_context(shares.take(owner.tenant, url))
            return await remote.ask(question, taken)

    # Shielded: cut off in mid-send, it would never learn the id of the task that must then be cancelled.
    progress = await asyncio.shield(services.spawn(send(), expected=(Throttled,)))
    return await _after_round(services, task, progress) if task else progress


async def go_on(services: Services, task: RemoteTask) -> TaskProgress | RetryAfter:
    """A later round. An agent that is unreachable still has the task, so it is asked again."""
    with services.bulkhead.take(task.owner.tenant, task.url):
        progress = await (await holder_of(services, task)).look_at(task.task_id)
    return await _after_round(services, task, progress)


def remote_task(owner: TaskOwner, url: str, progress: TaskProgress) -> RemoteTask:
    return RemoteTask(
        owner=owner, url=url, task_id=progress.task_id, context_id=progress.context_id, began_at=clock.now()
    )


async def _after_round(
    services: Services, task: RemoteTask, progress: TaskProgress | None
) -> TaskProgress | RetryAfter:
    if progress is None or progress.state == "working":
        # A result is then late by a tenth of what its task took, at most.
        age = (clock.now() - task.began_at).total_seconds()
        return RetryAfter(min(max(age / 10, _SHORTEST_PAUSE), _LONGEST_PAUSE))
    if progress.is_paused:
        # Nobody is there to give it what it waits for.
        await remote_tasks.abandon(services.db, task.owner.key)
    else:
        await remote_tasks.close(services.db, task)
    return progress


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
            log.warning("a task of %s stays to be cancelled: %r", task.owner.agent_id, error)
        finally:
            self._room.release()

    async def _cancel(self, task: RemoteTask) -> None:
        services, owner = self._services, task.owner
        kind, code, message = "a2a.cancelled", None, f"the task {task.task_id[:256]}"
        try:
            await (await holder_of(services, task)).cancel(task.task_id)
        except DeliveryFailed as error:
            if error.retryable and task.cancel_tries < _MOST_TRIES:
                return
            kind, code, message = "a2a.cancel_failed", error.code, f"{message}: {error.message}"
        if owner.run_id:
            event = Event(type=kind, step_id=owner.step_id, node_id=owner.node_id, code=code, message=message)
            await services.journal.note(owner.run_id, jsontext.digest([owner.key, kind])[:32], event)
        await remote_tasks.close(services.db, task)
