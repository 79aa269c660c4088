"""Contracts and triggers as they were published. A snapshot never changes, so a process reads each once."""

from typing import TypeVar, cast

from loopplan.platform import Platform
from loopplan.recent import Recent
from loopplan.shapes import Written
from loopplan.store import subscriptions

W = TypeVar("W", bound=Written)
_MOST_KEPT = 1024


class Snapshots:
    def __init__(self, platform: Platform) -> None:
        self._db = platform.db
        self._kept = Recent[str, Written](_MOST_KEPT)

    async def read(self, kind: type[W], name: str) -> W:
        document = self._kept.get(name) or kind.from_stored(await subscriptions.snapshot(self._db, name))
        return cast(W, self._kept.keep(name, document))
