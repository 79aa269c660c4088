"""When a failure that is safe to repeat is tried again. Pure, so that the kernel can ask."""

import math
import zlib
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from email.utils import parsedate_to_datetime

LONGEST_RETRY_AFTER = 3600.0


@dataclass(frozen=True, slots=True)
class RetryPolicy:
    max_attempts: int
    backoff: float
    """The first pause, in seconds."""
    factor: float = 1
    max_backoff: float = float("inf")
    jitter: float = 0
    """The share of a pause by which it may be longer, so that calls which failed together do not retry together."""

    def pause(self, attempt: int, subject: str, retry_after: float | None = None) -> float | None:
        """The seconds to wait after this attempt has failed, or None if it was the last.

        The jitter comes from the subject's name and not from chance, so that a replay waits as long as the run did.
        """
        if attempt >= self.max_attempts:
            return None
        seconds = min(self.backoff * self.factor ** (attempt - 1), self.max_backoff)
        extra = seconds * self.jitter * zlib.crc32(f"{subject} {attempt}".encode()) / 2**32
        return max(seconds, min(retry_after or 0, LONGEST_RETRY_AFTER)) + extra


NO_RETRY = RetryPolicy(max_attempts=1, backoff=0)
DEFAULT_RETRY = RetryPolicy(max_attempts=16, backoff=1, factor=2, max_backoff=60, jitter=0.2)
"""About ten minutes in all."""
DIALOGUE_RETRY = RetryPolicy(max_attempts=4, backoff=0.5, factor=2, max_backoff=2, jitter=0.2)
"""Short, because a person is waiting."""
BUG_RETRY = RetryPolicy(max_attempts=3, backoff=0.2, factor=5)


def read_retry_after(header: str | None, now: datetime) -> int | None:
    """The seconds that a `Retry-After` header asks for. It holds a number or a date."""
    with suppress(ValueError, TypeError, OverflowError):
        return max(math.ceil(float(header or "")), 0)
    with suppress(ValueError, TypeError, OverflowError):
        return max(math.ceil((parsedate_to_datetime(header or "") - now).total_seconds()), 0)
    return None
