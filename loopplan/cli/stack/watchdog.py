"""Stops the local stack when one of its background programs dies, since nothing would work without it."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

import psutil

from loopplan.cli.output import say
from loopplan.cli.stack.daemon import Daemon

_LOOK_SECONDS = 0.25
_DRAIN_SECONDS = 3


@asynccontextmanager
async def watchdog(daemons: Sequence[Daemon]) -> AsyncIterator[None]:
    """Cancel the block if a program dies, and raise `program.failed` with the end of its log."""
    block = asyncio.current_task()
    assert block is not None

    # Nothing collects these children before the block ends, so one that has died stays as a zombie.
    processes = {daemon: daemon.noted_process() for daemon in daemons}

    def first_dead() -> Daemon | None:
        return next((daemon for daemon, one in processes.items() if one.status() == psutil.STATUS_ZOMBIE), None)

    async def watch() -> None:
        while not (dead := first_dead()):
            await asyncio.sleep(_LOOK_SECONDS)
        say(f"{dead.name} has stopped unexpectedly, so loopplan is stopping too.", error=True)
        # Work in flight may be waiting for the dead program, so each further cancellation cuts a drain short.
        while block.cancel():
            await asyncio.sleep(_DRAIN_SECONDS)

    watcher = asyncio.create_task(watch())
    try:
        yield
    except (Exception, asyncio.CancelledError):
        if dead := first_dead():
            raise dead.failure("stopped unexpectedly") from None
        raise
    finally:
        watcher.cancel()
