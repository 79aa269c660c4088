"""The worker's sweep for what has outlived its retention."""

from collections.abc import Callable
from functools import partial
from typing import Any

from loopplan.platform import Platform
from loopplan.retention import SWEEP_EVERY, RetentionSettings, sweep


def start(platform: Platform) -> list[Callable[..., Any]]:
    platform.repeat(partial(sweep, platform.db, RetentionSettings.load()), SWEEP_EVERY.total_seconds())
    return []
