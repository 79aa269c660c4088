"""Resuming or migrating many of a plan's runs, a bounded number in each request."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from datetime import datetime

from loopplan.base.errors import ApiError
from loopplan.base.shapes import Page
from loopplan.model.access import Caller
from loopplan.model.runs import RunListing
from loopplan.replay.resume import Continued
from loopplan.services.container import Services
from loopplan.services.runs import queries
from loopplan.store.run_lists import RunFilter

MOST_RUNS = 50
_MOST_PAGES = 20
_AT_ONCE = 4
_SECONDS = 10
"""A request begins work on no further run after this long. One run may have 10,000 steps to replay."""


@dataclass(frozen=True)
class Tried:
    """With neither a result nor a refusal, the request's time ran out before this run's turn."""

    run_id: str
    result: Continued | None = None
    refusal: ApiError | None = None


async def failed_since(
    services: Services, caller: Caller, plan: str, since: datetime, cursor: str | None
) -> Page[RunListing]:
    """Child runs are left out, because they are resumed with their parents."""

    def is_wanted(run: RunListing) -> bool:
        return not (run.parent or run.limited) and run.ended_at is not None and run.ended_at >= since

    return await _find(services, caller, RunFilter(plan=plan, status="failed"), is_wanted, cursor)


async def running_on_others(
    services: Services, caller: Caller, plan: str, version: int, cursor: str | None
) -> Page[RunListing]:
    only = RunFilter(plan=plan, status="running")
    return await _find(services, caller, only, lambda run: run.version != version, cursor)


async def _find(
    services: Services, caller: Caller, only: RunFilter, is_wanted: Callable[[RunListing], bool], cursor: str | None
) -> Page[RunListing]:
    found: list[RunListing] = []
    for _ in range(_MOST_PAGES):
        page = await queries.list_runs(services, caller, only, cursor, MOST_RUNS)
        wanted = list(filter(is_wanted, page.items))
        if len(found) + len(wanted) > MOST_RUNS:
            break
        found += wanted
        if not (cursor := page.next):
            break
    return Page(items=found, next=cursor)


async def try_each(run_ids: Sequence[str], act: Callable[[str], Awaitable[Continued]]) -> list[Tried]:
    """A refusal of one run does not stop the others."""
    if len(run_ids) > MOST_RUNS:
        raise ApiError(422, "request.invalid", f"one request takes at most {MOST_RUNS} runs")
    slots, deadline = asyncio.Semaphore(_AT_ONCE), time.monotonic() + _SECONDS

    async def try_one(run_id: str) -> Tried:
        async with slots:
            try:
                return Tried(run_id, await act(run_id) if time.monotonic() < deadline else None)
            except ApiError as refusal:
                return Tried(run_id, refusal=refusal)

    return await asyncio.gather(*map(try_one, run_ids))
