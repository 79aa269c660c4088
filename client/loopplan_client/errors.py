"""The errors that the client raises, and those that a task raises."""

from typing import Any


class LoopplanError(Exception):
    """A request that was refused, or that got no answer. The latter has status 503 and code `server.unreachable`."""

    def __init__(self, status: int, code: str, message: str, details: Any = None) -> None:
        self.status = status
        self.code = code
        self.message = message
        self.details = details
        self.retry_after: int | None = None

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"

    @property
    def is_temporary(self) -> bool:
        """Whether the same request may succeed later. It does not say whether this one took effect."""
        return self.status == 429 or self.status >= 500


class TaskError(Exception):
    """Raise this in a task to fail its step with a code of your choice."""

    def __init__(self, code: str, message: str = "") -> None:
        if not 1 <= len(code) <= 256:
            raise ValueError("an error's code has 1 to 256 characters")
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


class ClaimLost(BaseException):
    """Ends a task whose step it no longer holds. Like `asyncio.CancelledError`, it passes `except Exception`."""
