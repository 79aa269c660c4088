"""The one error that users are meant to see."""

from typing import Any


class ApiError(Exception):
    """A request that was not carried out, with a stable code and the HTTP status that fits it."""

    def __init__(
        self, status: int, code: str, message: str, details: Any = None, *, retry_after: int | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.message = message
        self.details = details
        self.retry_after = retry_after

    def body(self) -> dict[str, Any]:
        details = {} if self.details is None else {"details": self.details}
        return {"code": self.code, "message": self.message, **details}


def not_found(what: str, name: str) -> ApiError:
    return ApiError(404, "not_found", f'there is no {what} "{name}"')


def forbidden(reason: str) -> ApiError:
    return ApiError(403, "forbidden", reason)
