"""Keeps the workers' calls open for a moment, so that a fault can land in the middle of one."""

import threading
from contextlib import contextmanager


class Gate:
    def __init__(self):
        self._open = threading.Event()
        self._open.set()
        self.caught = threading.Event()
        """A call is being held."""

    def arrive(self):
        """The event that a call must wait for."""
        if not self._open.is_set():
            self.caught.set()
        return self._open

    @contextmanager
    def holding(self):
        self.caught.clear()
        self._open.clear()
        try:
            yield
        finally:
            self._open.set()
