"""The runtime's figures."""

from typing import Annotated

from fastapi import Query

from api.routing import TheCaller, ThePlatform, new_router
from loopplan.agents import benchmark, monitoring
from loopplan.agents.benchmark import BenchmarkResult, BenchmarkSize
from loopplan.agents.monitoring import Metrics, Sample
from loopplan.shapes import Page
from loopplan.store.figures import HISTORY_MINUTES

router = new_router("agent-runtime")


@router.get("/agent-runtime/metrics")
async def runtime_metrics(platform: ThePlatform, caller: TheCaller) -> Metrics:
    return await monitoring.metrics(platform, caller)


@router.get("/agent-runtime/history")
async def runtime_history(
    platform: ThePlatform, caller: TheCaller, minutes: Annotated[int, Query(ge=1, le=HISTORY_MINUTES)] = 60
) -> Page[Sample]:
    return await monitoring.history(platform, caller, minutes)


@router.post("/agent-runtime/benchmark")
async def runtime_benchmark(
    platform: ThePlatform, caller: TheCaller, size: BenchmarkSize | None = None
) -> BenchmarkResult:
    return await benchmark.run_benchmark(platform, caller, size or BenchmarkSize())


@router.post("/agent-runtime/metrics/reset")
async def reset_runtime_metrics(platform: ThePlatform, caller: TheCaller) -> Metrics:
    return await monitoring.reset(platform, caller)
