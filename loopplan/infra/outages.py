"""Tells an outage of MongoDB or Temporal, which passes, from a missing workflow or a bug of ours, which do not."""

import logging

from temporalio.api.errordetails.v1 import NamespaceNotFoundFailure
from temporalio.service import RPCError, RPCStatusCode

from loopplan.base.errors import ApiError
from loopplan.store.database import is_store_outage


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
