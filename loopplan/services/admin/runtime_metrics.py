"""What an admin sees of the runtime: their tenant's metrics, over all API and worker processes together."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, nullcontext
from datetime import datetime, timedelta
from functools import partial
from typing import Annotated

from pydantic import Field

from loopplan.agents import prompts
from loopplan.agents.calls import ModelCall, Reply
from loopplan.agents.envelope import envelope_schema, read_envelope
from loopplan.agents.metrics import SAMPLE_SECONDS, Tally, count, tally
from loopplan.agents.runtime import AgentRuntime, Run
from loopplan.agents.slots import Lease
from loopplan.base import clock
from loopplan.base.errors import ApiError
from loopplan.base.shapes import Model, Page, StrictModel
from loopplan.model.access import Caller
from loopplan.model.agents import Budget
from loopplan.services.container import Services
from loopplan.store import leases
from loopplan.store import metrics as stored_metrics
from loopplan.store.leases import Claim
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


_DATA_SCHEMA = {"type": "object", "required": ["code"], "properties": {"code": {"type": "string"}}}
# No tenant can have this name, so the lease takes nobody's slot.
_ONE_AT_A_TIME = Claim("(benchmark)", None, "benchmark")


class BenchmarkSize(StrictModel):
    runs: Annotated[int, Field(ge=1, le=100_000)] = 1000
    concurrency: Annotated[int, Field(ge=1, le=1000)] = 50


class BenchmarkResult(Tally):
    concurrency: int
    duration_ms: float
    throughput: float


class _InstantModel:
    enforces_schema = False

    async def answer(self, call: ModelCall, reply: Reply, on_text: Callable[[str], None] | None) -> None:
        await asyncio.sleep(0)
        reply.text = '{"status": "ok", "summary": "Classified.", "data": {"code": "8518.30"}}'


class Unmetered:
    """For a model that is not real."""

    async def admit(self) -> None:
        pass

    def recording(self, call: ModelCall, reply: Reply, seconds_left: float) -> AbstractContextManager[None]:
        return nullcontext()

    async def finish(self) -> None:
        pass


async def time_runtime(runs: int, concurrency: int) -> BenchmarkResult:
    """Each run is a structured one: a model call, and an envelope that is parsed and checked against a schema."""
    counts: Counter[str] = Counter()
    runtime = AgentRuntime(_InstantModel(), partial(count, counts), Unmetered())
    budget, schema = Budget(), envelope_schema(None)
    messages, read = [prompts.user("earphones")], partial(read_envelope, data_schema=_DATA_SCHEMA)
    left = iter(range(runs))

    async def work() -> None:
        for _ in left:
            await runtime.run(Run(messages, budget, schema=schema, read=read))

    started = time.perf_counter()
    await asyncio.gather(*(work() for _ in range(concurrency)))
    seconds = time.perf_counter() - started
    timing = {"duration_ms": round(seconds * 1000, 1), "throughput": round(runs / seconds, 1)}
    return BenchmarkResult(**dict(tally(counts)), concurrency=concurrency, **timing)


async def run_benchmark(services: Services, caller: Caller, size: BenchmarkSize) -> BenchmarkResult:
    caller.require("admin")
    slots = services.slots
    lease = await slots.take(_ONE_AT_A_TIME)
    if not isinstance(lease, Lease):
        raise ApiError(409, "benchmark.running", "a benchmark is running already")
    try:
        return await time_runtime(size.runs, size.concurrency)
    finally:
        await slots.give_back(lease)
