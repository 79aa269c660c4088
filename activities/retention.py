"""The worker's sweep for what has outlived its retention."""

from collections.abc import Callable
from functools import partial
from typing import Any

from loopplan.services.admin.retention import SWEEP_EVERY, RetentionSettings, sweep
from loopplan.services.container import Services


def start(services: Services) -> list[Callable[..., Any]]:
    services.repeat(partial(sweep, services.db, RetentionSettings.load()), SWEEP_EVERY.total_seconds())
    return []
