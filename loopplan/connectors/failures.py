"""How an attempt to reach someone fails, and which failures are worth another. Pure."""

from http import HTTPStatus

from loopplan.base import clock, retries
from loopplan.base.errors import ApiError
from loopplan.base.shapes import Failure
from loopplan.model.jobs import JobResult


class DeliveryFailed(ApiError):
    """Its message goes into events and histories, so it never holds more of a URL than the origin."""

    def __init__(
        self,
        code: str,
        message: str,
        *,
        retryable: bool = False,
        retry_after: int | None = None,
        sent: bool = True,
        was_cut_off: bool = False,
    ) -> None:
        super().__init__(502, code, message, retry_after=retry_after)
        self.retryable, self.was_cut_off = retryable, was_cut_off
        self.sent = sent
        """Whether the receiver may have acted on the request."""

    def as_result(self) -> JobResult:
        failure = Failure.of(self)
        return JobResult(
            error=failure,
            retryable=self.retryable,
            retry_after=self.retry_after,
            did_nothing=not self.sent,
            was_cut_off=self.was_cut_off,
        )


def unreachable(message: str, *, sent: bool = True) -> DeliveryFailed:
    return DeliveryFailed("delivery.failed", message, retryable=True, sent=sent)


def bad_status(who: str, status: int, retry_after: str | None = None) -> DeliveryFailed:
    message = f"{who} answered {status}"
    if status in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS) or status >= 500:
        return DeliveryFailed(
            "delivery.failed", message, retryable=True, retry_after=retries.read_retry_after(retry_after, clock.now())
        )
    return DeliveryFailed("delivery.rejected", message + (", and no redirect is followed" if status < 400 else ""))
