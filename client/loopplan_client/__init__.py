"""A typed client and a worker for loopplan."""

from importlib import import_module
from typing import TYPE_CHECKING

from loopplan_client.errors import ClaimLost, LoopplanError, TaskError

__all__ = ["ClaimLost", "Client", "LoopplanError", "Step", "TaskError", "Worker"]

if TYPE_CHECKING:
    from loopplan_client.client import Client
    from loopplan_client.worker import Step, Worker
else:
    # These are imported on first use, because the `loopplan` command uses this package and must start quickly.
    _MODULES = {"Client": "client", "Step": "worker", "Worker": "worker"}

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
