"""The life of a process that serves: it runs until SIGINT or SIGTERM, then drains."""

import asyncio
import signal
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager

from loopplan.logs import set_up_logging


def run_until_stopped(service: Callable[[], AbstractAsyncContextManager[object]]) -> None:
    set_up_logging()

    async def live() -> None:
        stop = asyncio.Event()
        async with service():
            for number in (signal.SIGINT, signal.SIGTERM):
                asyncio.get_running_loop().add_signal_handler(number, stop.set)
            await stop.wait()

    asyncio.run(live())
