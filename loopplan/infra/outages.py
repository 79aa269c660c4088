"""Tells an outage of MongoDB or Temporal, which passes, from a missing workflow or a bug of ours, which do not."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import TypeVar

from temporalio.api.errordetails.v1 import NamespaceNotFoundFailure
from temporalio.service import RPCError, RPCStatusCode

from loopplan.base.errors import ApiError
from loopplan.base.retries import BUG_RETRY
from loopplan.store.database import StoreError, is_store_outage

T = TypeVar("T")
_log = logging.getLogger(__name__)


def is_missing(error: RPCError) -> bool:
    """Whether the workflow or schedule is gone. An unknown namespace has the same status, but proves no such thing."""
    about_the_namespace = any(detail.Is(NamespaceNotFoundFailure.DESCRIPTOR) for detail in error.grpc_status.details)
    return error.status == RPCStatusCode.NOT_FOUND and not about_the_namespace


def is_outage(error: BaseException) -> bool:
    if isinstance(error, RPCError):
        return error.status != RPCStatusCode.INVALID_ARGUMENT
    if isinstance(error, ApiError):
        return error.status == 503
    return isinstance(error, TimeoutError) or is_store_outage(error)


def log_failure(log: logging.Logger, what: str, error: BaseException) -> None:
    """An outage gets one line, because it repeats. Anything else gets its traceback."""
    if is_outage(error):
        log.warning("%s: %r", what, error)
    else:
        log.error("%s", what, exc_info=error)


class Bug(Exception):
    """Work has failed several times for a reason that is no outage. The cause has been logged."""


async def retry_bugs(work: Callable[[], Awaitable[T]], expected: tuple[type[Exception], ...]) -> T:
    """Try work a few times, in case its failure was a fluke. An outage or an expected error is raised at once."""
    attempt = 0
    while True:
        attempt += 1
        try:
            return await work()
        except Exception as error:
            if isinstance(error, expected) or is_outage(error):
                raise
            if (pause := BUG_RETRY.pause(attempt, "")) is None:
                _log.exception("work failed three times, and is given up")
                raise Bug from None
        await asyncio.sleep(pause)


async def persistently(write: Callable[[], Awaitable[T]], *, only_outages: bool = False) -> T:
    """For a write on which an effect depends: giving up would lose its result, or leave a mark for one never made."""
    while True:
        try:
            return await write()
        except StoreError as error:
            if only_outages and not is_outage(error):
                raise
            _log.warning("a write about an effect failed, and will be tried again: %s", type(error).__name__)
            await asyncio.sleep(0.5)
