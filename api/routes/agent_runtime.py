"""The runtime's metrics."""

from typing import Annotated

from fastapi import Query

from api.dependencies import AppServices, CurrentCaller, new_router
from loopplan.base.shapes import Page
from loopplan.services.admin import benchmark
from loopplan.services.admin.benchmark import BenchmarkResult, BenchmarkSize
from loopplan.services.admin.runtime_metrics import MetricsReport, Sample, history, metrics, reset
from loopplan.store.metrics import HISTORY_MINUTES

router = new_router("agent-runtime")


@router.get("/agent-runtime/metrics")
async def runtime_metrics(services: AppServices, caller: CurrentCaller) -> MetricsReport:
    return await metrics(services, caller)


@router.get("/agent-runtime/history")
async def runtime_history(
    services: AppServices, caller: CurrentCaller, minutes: Annotated[int, Query(ge=1, le=HISTORY_MINUTES)] = 60
) -> Page[Sample]:
    return await history(services, caller, minutes)


@router.post("/agent-runtime/benchmark")
async def runtime_benchmark(
    services: AppServices, caller: CurrentCaller, size: BenchmarkSize | None = None
) -> BenchmarkResult:
    return await benchmark.run_benchmark(services, caller, size or BenchmarkSize())


@router.post("/agent-runtime/metrics/reset")
async def reset_runtime_metrics(services: AppServices, caller: CurrentCaller) -> MetricsReport:
    return await reset(services, caller)
