"""What an admin sees of the runtime: their tenant's metrics, over all API and worker processes together."""

from collections import Counter
from collections.abc import Collection
from datetime import datetime, timedelta

from loopplan.agents.metrics import SAMPLE_SECONDS, Tally, tally
from loopplan.base import clock
from loopplan.base.shapes import Model, Page
from loopplan.model.access import Caller
from loopplan.services.container import Services
from loopplan.store import leases
from loopplan.store import metrics as stored_metrics
from loopplan.store.metrics import ProcessSample

_MINUTE = timedelta(minutes=1)


class MemoryUse(Model):
    rss_bytes: int
    processes: int


class Sample(Tally):
    at: datetime
    throughput: float
    """Runs a second."""
    memory: MemoryUse
    event_loop_lag_ms: float
    """The worst of any process."""


class MetricsReport(Sample):
    in_flight: int
    since: datetime | None
    """When counting began."""


async def metrics(services: Services, caller: Caller) -> MetricsReport:
    caller.require("admin")
    await services.metrics.write()
    db, now = services.db, clock.now()
    since, counts = await stored_metrics.totals(db, caller.tenant)
    start = stored_metrics.minute_of(now) - _MINUTE
    recent = tally(sum((await stored_metrics.by_minute(db, caller.tenant, start)).values(), Counter[str]())).runs
    alive = {
        found.process: found for found in await stored_metrics.samples(db, now - timedelta(seconds=3 * SAMPLE_SECONDS))
    }
    throughput = min(recent, tally(counts).runs) / (now - start).total_seconds()
    sample = _sample(now, counts, throughput, alive.values())
    return MetricsReport(**dict(sample), in_flight=await leases.count(db, caller.tenant), since=since)


async def history(services: Services, caller: Caller, minutes: int) -> Page[Sample]:
    """One sample for each minute, the oldest first. The last is the minute that is under way."""
    caller.require("admin")
    await services.metrics.write()
    start = stored_metrics.minute_of(clock.now()) - (minutes - 1) * _MINUTE
    counted = await stored_metrics.by_minute(services.db, caller.tenant, start)
    processes: dict[datetime, list[ProcessSample]] = {}
    for found in await stored_metrics.samples(services.db, start):
        processes.setdefault(stored_metrics.minute_of(found.at), []).append(found)

    def of_minute(minute: datetime) -> Sample:
        counts = counted.get(minute, Counter())
        return _sample(minute, counts, tally(counts).runs / 60, processes.get(minute, []))

    return Page(items=[of_minute(start + number * _MINUTE) for number in range(minutes)])


async def reset(services: Services, caller: Caller) -> MetricsReport:
    """Begin the totals anew. The history stays."""
    caller.require("admin")
    await services.metrics.write()
    await stored_metrics.reset(services.db, caller.tenant)
    return await metrics(services, caller)


def _sample(at: datetime, counts: Counter[str], throughput: float, processes: Collection[ProcessSample]) -> Sample:
    return Sample(
        **dict(tally(counts)),
        at=at,
        throughput=round(throughput, 3),
        memory=MemoryUse(rss_bytes=sum(process.rss_bytes for process in processes), processes=len(processes)),
        event_loop_lag_ms=max((process.event_loop_lag_ms for process in processes), default=0),
    )
