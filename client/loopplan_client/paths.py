"""The paths of the REST API's resources. This module imports nothing that is slow to load."""

from urllib.parse import quote


def segment(text: str) -> str:
    """Text as one segment of a URL's path."""
    return quote(text, safe="", errors="replace").replace(".", "%2E")


def run_path(run_id: str) -> str:
    return f"/api/runs/{segment(run_id)}"


def step_path(run_id: str, step_id: str) -> str:
    return f"{run_path(run_id)}/steps/{segment(step_id)}"


def entry_path(path: str) -> str:
    return "/api/state/entries/" + "/".join(map(segment, path.removeprefix("/").split("/")))
