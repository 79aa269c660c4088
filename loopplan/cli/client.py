"""How commands find the server. httpx is imported only once one connects."""

import json
import os
from typing import TYPE_CHECKING, Any

from loopplan.base.errors import ApiError
from loopplan.cli.folders import data_folder
from loopplan_client.errors import LoopplanError
from loopplan_client.paths import run_path, segment

if TYPE_CHECKING:
    from loopplan_client.transport import Transport

__all__ = ["RequestError", "connect", "connect_to", "local_connection", "run_path", "segment"]


class RequestError(LoopplanError, ApiError):
    """The client's error, which commands catch and show like any other `ApiError`."""


def local_connection() -> dict[str, Any]:
    """What a running `loopplan dev` has written about itself, or nothing."""
    path = data_folder() / "connection.json"
    return json.loads(path.read_text()) if path.exists() else {}


def connect_to(url: str, key: str) -> "Transport":
    """It retries nothing, because a person would rather be told at once that the server is away."""
    from loopplan_client.transport import Transport

    return Transport(url, key, error=RequestError, key_name="LOOPPLAN_API_KEY")


def connect() -> "Transport":
    url, key = os.environ.get("LOOPPLAN_URL"), os.environ.get("LOOPPLAN_API_KEY")
    local = local_connection()
    # The local admin's key goes to the local server only.
    if local.get("url") and url in (None, "", local["url"]):
        url, key = local["url"], key or local["apiKey"]
    if not url or not key:
        raise ApiError(503, "server.unknown", "start `loopplan dev`, or set LOOPPLAN_URL and LOOPPLAN_API_KEY")
    return connect_to(url, key)
