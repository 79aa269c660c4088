"""Hands a task to an A2A agent once, and follows it to its end in short rounds that any worker can take."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING

from loopplan import clock, importing
from loopplan.a2a.records import Address, Errand, Progress, Question, RemoteTask, address_of
from loopplan.agents.once import Wanted
from loopplan.agents.profiles import Agent
from loopplan.agents.slots import Later
from loopplan.delivery.failures import Undelivered
from loopplan.delivery.shares import Crowded, Shares
from loopplan.platform import Platform
from loopplan.store import directory, remote_tasks

if TYPE_CHECKING:
    from loopplan.a2a.client import RemoteAgent

_LIVE_SECONDS = 15
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.5, 60


async def connect(platform: Platform, address: Address) -> "RemoteAgent":
    await importing.preload("loopplan.a2a.client")
    from loopplan.a2a.client import RemoteAgent

    return RemoteAgent(platform, address)


async def holder_of(platform: Platform, task: RemoteTask) -> "RemoteAgent":
    agent = await directory.get(platform.db, task.errand.tenant, Agent, task.errand.agent_id)
    return await connect(platform, address_of(agent, task.url))


async def begin(
    platform: Platform,
    errand: Errand,
    agent: Agent,
    question: Question,
    wanted: Wanted,
    on_taken: Callable[[Progress], Awaitable[None]] | None = None,
) -> Progress | Later:
    """The first round. Raises Undelivered or Crowded."""
    if not (url := agent.a2a_endpoint):
        raise Undelivered("a2a.no_endpoint", f'the agent "{agent.id}" no longer has an a2aEndpoint')
    remote, shares, task = await connect(platform, address_of(agent, url)), platform.part(Shares), None
    share = ExitStack()

    async def taken(first: Progress) -> float:
        nonlocal task
        if first.task_id:
            task = remote_task(errand, url, first)
            await remote_tasks.put(platform.db, task)
        if on_taken:
            await on_taken(first)
        # Whoever gave the errand up while the message was on its way found no task to cancel.
        if task and not await wanted():
            await remote_tasks.abandon(platform.db, errand.key)
            return 0
        # Following has a share of its own, so that long tasks do not keep new ones from being sent.
        share.close()
        with suppress(Crowded):
            share.enter_context(shares.take(errand.tenant, url, "following"))
            return _LIVE_SECONDS
        return 0

    async def send() -> Progress:
        with share:
            share.enter_context(shares.take(errand.tenant, url))
            return await remote.ask(question, taken)

    # Shielded: cut off in mid-send, it would never learn the id of the task that must then be cancelled.
    progress = await asyncio.shield(platform.spawn(send(), expected=(Crowded,)))
    return await _after_round(platform, task, progress) if task else progress


async def go_on(platform: Platform, task: RemoteTask) -> Progress | Later:
    """A later round. An agent that is out of reach still has the task, so it is asked again."""
    with platform.part(Shares).take(task.errand.tenant, task.url):
        progress = await (await holder_of(platform, task)).look_at(task.task_id)
    return await _after_round(platform, task, progress)


def remote_task(errand: Errand, url: str, progress: Progress) -> RemoteTask:
    return RemoteTask(
        errand=errand, url=url, task_id=progress.task_id, context_id=progress.context_id, began_at=clock.now()
    )


async def _after_round(platform: Platform, task: RemoteTask, progress: Progress | None) -> Progress | Later:
    if progress is None or progress.state == "working":
        # A result is then late by a tenth of what its task took, at most.
        age = (clock.now() - task.began_at).total_seconds()
        return Later(min(max(age / 10, _SHORTEST_PAUSE), _LONGEST_PAUSE))
    if progress.is_paused:
        # Nobody is there to give it what it waits for.
        await remote_tasks.abandon(platform.db, task.errand.key)
    else:
        await remote_tasks.close(platform.db, task)
    return progress
