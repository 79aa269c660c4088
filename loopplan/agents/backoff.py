"""Which failures may be tried again, and how long to wait first. Pure."""

import math
import random
from dataclasses import dataclass

from loopplan.base.errors import ApiError


class UnbilledError(ApiError):
    """A failure that certainly cost nothing and did nothing, and that is likely to pass."""

    def __init__(self, code: str, message: str, asked_seconds: float = 0) -> None:
        super().__init__(503, code, message, retry_after=math.ceil(asked_seconds) or 5)
        self.asked_seconds = asked_seconds
        """How long the provider asked us to wait, or 0."""


@dataclass(frozen=True, slots=True)
class Backoff:
    first_seconds: float
    longest_seconds: float

    def pause(self, failures: int, error: UnbilledError) -> float:
        """The wait after so many failures in a row. Jitter keeps runs that failed together from retrying together."""
        doubled = min(self.first_seconds * 2.0 ** (failures - 1), self.longest_seconds)
        return round(max(doubled, error.asked_seconds) + random.uniform(0, doubled / 4), 3)


IN_DIALOGUE = Backoff(first_seconds=0.5, longest_seconds=2)
DIALOGUE_RETRIES = 3

IN_BACKGROUND = Backoff(first_seconds=1, longest_seconds=60)
BACKGROUND_SECONDS = 600
"""A step or a wake fails once it has waited this long for one call, or if the provider asks for a longer wait."""
