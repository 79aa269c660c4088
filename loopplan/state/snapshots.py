"""Contracts and triggers as they were published. A snapshot never changes, so a process reads each once."""

from typing import TypeVar, cast

from loopplan.platform import Platform
from loopplan.shapes import Written
from loopplan.store import subscriptions

W = TypeVar("W", bound=Written)
_MOST_KEPT = 1024


class Snapshots:
    def __init__(self, platform: Platform) -> None:
        self._db = platform.db
        self._kept: dict[str, Written] = {}

    async def read(self, kind: type[W], name: str) -> W:
        if name not in self._kept:
            document = kind.model_validate_json(await subscriptions.snapshot(self._db, name))
            if len(self._kept) >= _MOST_KEPT:
                self._kept.clear()
            self._kept[name] = document
        return cast(W, self._kept[name])
