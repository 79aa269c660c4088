"""A cache of bounded size."""

from collections import OrderedDict
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class LruCache(Generic[K, V]):
    def __init__(self, capacity: int) -> None:
        self._free = capacity
        self._items: OrderedDict[K, tuple[V, int]] = OrderedDict()

    def get(self, key: K) -> V | None:
        return self._items[key][0] if key in self._items else None

    def items(self) -> list[tuple[K, V]]:
        return [(key, value) for key, (value, _) in self._items.items()]

    def keep(self, key: K, value: V, size: int = 1) -> V:
        """Make it the most recent, and forget the least recent ones until the sizes fit the capacity."""
        self._free += self._items.pop(key, (value, 0))[1] - size
        self._items[key] = value, size
        while self._free < 0 and len(self._items) > 1:
            self._free += self._items.popitem(last=False)[1][1]
        return value

    def pop(self, key: K) -> V | None:
        value, size = self._items.pop(key, (None, 0))
        self._free += size
        return value
