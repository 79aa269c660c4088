"""Contracts and triggers as they were published. A snapshot never changes, so a process reads each once."""

from typing import TypeVar, cast

from loopplan.base.lru_cache import LruCache
from loopplan.base.shapes import StrictModel
from loopplan.services.container import Services
from loopplan.store import subscriptions

W = TypeVar("W", bound=StrictModel)
_MOST_KEPT = 1024


class Snapshots:
    def __init__(self, services: Services) -> None:
        self._db = services.db
        self._kept = LruCache[str, StrictModel](_MOST_KEPT)

    async def read(self, kind: type[W], name: str) -> W:
        document = self._kept.get(name) or kind.from_stored(await subscriptions.snapshot(self._db, name))
        return cast(W, self._kept.keep(name, document))
