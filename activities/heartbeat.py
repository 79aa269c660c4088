"""Keeps an activity's heartbeat going, which is also how a cancellation reaches it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory


@asynccontextmanager
async def heartbeating() -> AsyncIterator[None]:
    async def beat() -> None:
        while not activity.info().is_local:
            await asyncio.sleep(1)
            activity.heartbeat()

    task = asyncio.create_task(beat())
    try:
        yield
    except asyncio.CancelledError:
        # The SDK logs a traceback for an activity whose workflow has ended, which is no fault.
        if (details := activity.cancellation_details()) and details.not_found:
            raise ApplicationError("nothing waits for this attempt", category=ApplicationErrorCategory.BENIGN) from None
        raise
    finally:
        task.cancel()
