"""The life of a process that serves: it runs until SIGINT or SIGTERM, then drains."""

import asyncio
import gc
import resource
import signal
import sys
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, suppress

import uvloop

from loopplan.base.logs import set_up_logging


def settle_the_heap() -> None:
    """What start-up has made stays for good, so the collector need not look at it again."""
    gc.freeze()
    gc.set_threshold(50_000)
    # While a thread compiles a plan, the event loop waits this long for the interpreter after each read or write.
    sys.setswitchinterval(0.0002)


def take_sigterm_as_ctrl_c() -> None:
    """asyncio turns Ctrl-C into a cancellation of the main task, which then stops in order what it has started."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))


def run_until_stopped(service: Callable[[], AbstractAsyncContextManager[object]]) -> None:
    set_up_logging()
    # A worker may have thousands of calls in flight, and the usual soft limit is 1,024 open files, or 256 on macOS.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 10_240 if hard < 0 else min(hard, 65_536)), hard))

    async def live() -> None:
        stop = asyncio.Event()
        async with service():
            settle_the_heap()
            for number in (signal.SIGINT, signal.SIGTERM):
                asyncio.get_running_loop().add_signal_handler(number, stop.set)
            await stop.wait()

    # Being stopped while still starting is no failure either.
    with suppress(KeyboardInterrupt):
        uvloop.run(live())
