"""Where loopplan keeps things on a developer's machine."""

import os
from pathlib import Path


def data_folder() -> Path:
    if chosen := os.environ.get("LOOPPLAN_DATA_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share") / "loopplan"


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "loopplan"


def write_private(path: Path, text: str) -> None:
    """Replace a file in one move with one that only its owner can read."""
    draft = path.with_suffix(".draft")
    draft.touch(0o600)
    draft.write_text(text)
    draft.replace(path)
