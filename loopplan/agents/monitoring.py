"""What an admin sees of the runtime: their tenant's figures, over all API and worker processes together."""

from collections import Counter
from collections.abc import Collection
from datetime import datetime, timedelta

from loopplan import clock
from loopplan.agents.figures import SAMPLE_SECONDS, Figures, Tally, tally
from loopplan.directory.access import Caller
from loopplan.platform import Platform
from loopplan.shapes import Model, Page
from loopplan.store import figures, leases
from loopplan.store.figures import ProcessSample

_MINUTE = timedelta(minutes=1)


class Memory(Model):
    rss_bytes: int
    processes: int


class Sample(Tally):
    at: datetime
    throughput: float
    """Runs a second."""
    memory: Memory
    event_loop_lag_ms: float
    """The worst of any process."""


class Metrics(Sample):
    in_flight: int
    since: datetime | None
    """When counting began."""


async def metrics(platform: Platform, caller: Caller) -> Metrics:
    caller.require("admin")
    await platform.part(Figures).write()
    db, now = platform.db, clock.now()
    since, counts = await figures.totals(db, caller.tenant)
    start = figures.minute_of(now) - _MINUTE
    recent = tally(sum((await figures.by_minute(db, caller.tenant, start)).values(), Counter[str]())).runs
    alive = {found.process: found for found in await figures.samples(db, now - timedelta(seconds=3 * SAMPLE_SECONDS))}
    throughput = min(recent, tally(counts).runs) / (now - start).total_seconds()
    sample = _sample(now, counts, throughput, alive.values())
    return Metrics(**dict(sample), in_flight=await leases.count(db, caller.tenant), since=since)


async def history(platform: Platform, caller: Caller, minutes: int) -> Page[Sample]:
    """One sample for each minute, the oldest first. The last is the minute that is under way."""
    caller.require("admin")
    await platform.part(Figures).write()
    start = figures.minute_of(clock.now()) - (minutes - 1) * _MINUTE
    counted = await figures.by_minute(platform.db, caller.tenant, start)
    processes: dict[datetime, list[ProcessSample]] = {}
    for found in await figures.samples(platform.db, start):
        processes.setdefault(figures.minute_of(found.at), []).append(found)

    def of_minute(minute: datetime) -> Sample:
        counts = counted.get(minute, Counter())
        return _sample(minute, counts, tally(counts).runs / 60, processes.get(minute, []))

    return Page(items=[of_minute(start + number * _MINUTE) for number in range(minutes)])


async def reset(platform: Platform, caller: Caller) -> Metrics:
    """Begin the totals anew. The history stays."""
    caller.require("admin")
    await platform.part(Figures).write()
    await figures.reset(platform.db, caller.tenant)
    return await metrics(platform, caller)


def _sample(at: datetime, counts: Counter[str], throughput: float, processes: Collection[ProcessSample]) -> Sample:
    return Sample(
        **dict(tally(counts)),
        at=at,
        throughput=round(throughput, 3),
        memory=Memory(rss_bytes=sum(process.rss_bytes for process in processes), processes=len(processes)),
        event_loop_lag_ms=max((process.event_loop_lag_ms for process in processes), default=0),
    )
