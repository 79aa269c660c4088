"""Times the runtime alone, on a model that answers at once. It spends no tokens and leaves the live metrics alone."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Annotated

from pydantic import Field

from loopplan.agents import prompts
from loopplan.agents.calls import ModelCall, Reply
from loopplan.agents.envelope import envelope_schema, read_envelope
from loopplan.agents.metrics import Tally, count, tally
from loopplan.agents.runtime import AgentRuntime, Run
from loopplan.agents.slots import Lease
from loopplan.base.errors import ApiError
from loopplan.base.shapes import StrictModel
from loopplan.model.access import Caller
from loopplan.model.agents import Budget
from loopplan.services.container import Services
from loopplan.store.leases import Claim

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


async def time_runtime(runs: int, concurrency: int) -> BenchmarkResult:
    """Each run is a structured one: a model call, and an envelope that is parsed and checked against a schema."""
    counts: Counter[str] = Counter()
    runtime, budget, schema = AgentRuntime(_InstantModel(), partial(count, counts)), Budget(), envelope_schema(None)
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
