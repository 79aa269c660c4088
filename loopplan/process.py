"""The life of a process that serves: it runs until SIGINT or SIGTERM, then drains."""

import asyncio
import gc
import signal
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager

from loopplan.logs import set_up_logging


def settle_the_heap() -> None:
    """What start-up has made stays for good, so the collector need not look at it again."""
    gc.freeze()
    gc.set_threshold(50_000)


def run_until_stopped(service: Callable[[], AbstractAsyncContextManager[object]]) -> None:
    set_up_logging()

    async def live() -> None:
        stop = asyncio.Event()
        async with service():
            settle_the_heap()
            for number in (signal.SIGINT, signal.SIGTERM):
                asyncio.get_running_loop().add_signal_handler(number, stop.set)
            await stop.wait()

    asyncio.run(live())
