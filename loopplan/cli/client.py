"""How commands find the server. httpx is imported only once one connects."""

import json
import os
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from loopplan.base.errors import ApiError
from loopplan.cli.folders import data_folder

if TYPE_CHECKING:
    from loopplan.cli.rest import Client


def segment(text: str) -> str:
    """Text as one segment of a URL's path."""
    return quote(text, safe="", errors="replace").replace(".", "%2E")


def run_path(run_id: str) -> str:
    return f"/api/runs/{segment(run_id)}"


def local_connection() -> dict[str, Any]:
    """What a running `loopplan dev` has written about itself, or nothing."""
    path = data_folder() / "connection.json"
    return json.loads(path.read_text()) if path.exists() else {}


def connect() -> "Client":
    from loopplan.cli.rest import Client

    url, key = os.environ.get("LOOPPLAN_URL"), os.environ.get("LOOPPLAN_API_KEY")
    local = local_connection()
    # The local admin's key goes to the local server only.
    if local.get("url") and url in (None, "", local["url"]):
        url, key = local["url"], key or local["apiKey"]
    if not url or not key:
        raise ApiError(503, "server.unknown", "start `loopplan dev`, or set LOOPPLAN_URL and LOOPPLAN_API_KEY")
    return Client(url, key.strip())
