"""Keeps the large runs that a worker has cached from filling its memory while they wait.

Temporal's cache counts workflows and not bytes, and parsed JSON can take thirty times the room of its text. So once
the large runs that are waiting pass a budget, the one that has waited longest is packed into compressed text, and is
unpacked when it next has input. The kernel's state is plain JSON, so this changes nothing that a run does.
"""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager

from loopplan.base import limits
from loopplan.base.shapes import Model
from loopplan.model.messages import RunStart
from workflows.kernel.engines import ENGINES
from workflows.kernel.kernel import Kernel
from workflows.kernel.machine import load_program
from workflows.kernel.state import RunState

LARGE_BYTES = 16 * limits.KIB
BUDGET_BYTES = 4 * limits.MIB


class _Contents(Model):
    start: RunStart
    state: RunState


class PackableRun:
    """A run's input and its kernel."""

    def __init__(self, start: RunStart, state: RunState | None) -> None:
        self._open(start, state)

    def _open(self, start: RunStart, state: RunState | None) -> None:
        self.start = start
        self.kernel = Kernel(load_program(start.plan), start.run, start.input, state, engine=ENGINES[start.engine])
        self._packed: bytes | None = None

    @contextmanager
    def idle(self) -> Iterator[None]:
        """Nothing may use `start` or `kernel` inside this block. If it raises, the run has left the cache."""
        size = self.kernel.state.estimated_bytes + len(self.start.plan)
        if size > LARGE_BYTES:
            _waiting[self] = size
            while len(_waiting) > 1 and sum(_waiting.values()) > BUDGET_BYTES:
                next(iter(_waiting))._pack()
        try:
            yield
        finally:
            _waiting.pop(self, None)
        if self._packed:
            contents = _Contents.from_stored(zlib.decompress(self._packed))
            self._open(contents.start, contents.state)

    def _pack(self) -> None:
        self._packed = zlib.compress(_Contents(start=self.start, state=self.kernel.state).model_dump_json().encode(), 1)
        del _waiting[self], self.start, self.kernel


_waiting: dict[PackableRun, int] = {}
"""The large runs that wait unpacked, with their sizes, from the one that has waited longest."""
