"""Shares a worker's activity slots among receivers, so that slow ones cannot take them all."""

import asyncio
import random
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from loopplan.base.locks import Locks

_SLOTS = 600
"""Of the worker's 1,000. The rest stay free for commits, models and state."""
_CALLS_PER_SLOT = 4
"""The calls of one run share an activity, so each after the first counts for less: mostly, it takes a socket."""
_PART_OF_THE_FREE = 8
_QUICK_SECONDS = 1
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.5, 60


class Throttled(Exception):
    """The receiver has its share of requests in flight. Nothing was sent, so no attempt is used up."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds


class Bulkhead:
    """A receiver may hold an eighth of what is free: each slow one gets less, and there is always room for another."""

    def __init__(self) -> None:
        self._began: dict[tuple[str, ...], list[float]] = {}
        self._held: Counter[tuple[str, ...]] = Counter()
        self._runs: Counter[tuple[object, ...]] = Counter()
        self._last_turn: dict[tuple[str, ...], float] = {}
        self._free = _SLOTS * _CALLS_PER_SLOT
        self._lines = Locks()
        self._released: dict[tuple[str, ...], asyncio.Event] = {}

    async def wait_for_room(self, *receiver: str) -> None:
        """Queue briefly behind a receiver that is answering quickly. The caller then goes on to `take`."""
        held = self._began.get(receiver)
        if not (held and self._is_full(receiver)) or time.monotonic() - held[0] > _QUICK_SECONDS:
            return
        with suppress(TimeoutError):
            async with asyncio.timeout(2 * _QUICK_SECONDS), self._lines.take([" ".join(receiver)]):
                while self._is_full(receiver):
                    await self._released.setdefault(receiver, asyncio.Event()).wait()

    def _is_full(self, receiver: tuple[str, ...]) -> bool:
        return self._held[receiver] * _PART_OF_THE_FREE >= self._free

    @contextmanager
    def take(self, *receiver: str, run_id: str | None = None) -> Iterator[None]:
        now, held = time.monotonic(), self._began.get(receiver, [])
        if self._is_full(receiver):
            raise Throttled((self._pause(receiver, held, now) if held else 1) * random.uniform(1, 1.5))
        run = (*receiver, run_id or object())
        cost = 1 if run in self._runs else _CALLS_PER_SLOT
        self._began.setdefault(receiver, held).append(now)
        self._runs[run] += 1
        self._held[receiver] += cost
        self._free -= cost
        try:
            yield
        finally:
            self._free += cost
            self._held[receiver] -= cost
            self._runs[run] -= 1
            if not self._runs[run]:
                del self._runs[run]
            held.remove(now)
            if released := self._released.pop(receiver, None):
                released.set()
            if not held:
                del self._began[receiver], self._held[receiver]
                self._last_turn.pop(receiver, None)

    def _pause(self, receiver: tuple[str, ...], held: list[float], now: float) -> float:
        """A backlog comes back no faster than its receiver answers, or its asking alone would slow other runs."""
        slowest = max(now - held[0], _SHORTEST_PAUSE)
        turn = max(self._last_turn.get(receiver, 0), now + slowest) + slowest / len(held)
        self._last_turn[receiver] = min(turn, now + _LONGEST_PAUSE)
        return self._last_turn[receiver] - now
