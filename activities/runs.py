"""The activities that keep a run's record."""

from collections.abc import Callable
from typing import Any

from temporalio import activity

from loopplan.platform import Platform


def start(platform: Platform) -> list[Callable[..., Any]]:
    @activity.defn
    async def ping() -> None:
        await platform.db.ping()

    return [ping]
