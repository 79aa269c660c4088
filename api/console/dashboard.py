"""The AgentRuntime's metrics, as tiles and charts."""

from typing import Annotated

from fastapi import Query, Response

from api.console.charts import Chart
from api.console.visits import TheVisit, Visit, page_router, redirect
from loopplan.base import limits
from loopplan.services.admin import benchmark, runtime_metrics
from loopplan.services.admin.benchmark import BenchmarkResult, BenchmarkSize
from loopplan.store.metrics import HISTORY_MINUTES

router = page_router()
PAGE = "/dashboard/agent-runtime"
_Minutes = Annotated[int, Query(ge=1, le=HISTORY_MINUTES)]


@router.get(PAGE)
async def show_dashboard(visit: TheVisit, minutes: _Minutes = 60) -> Response:
    return await _page(visit, minutes, None)


@router.post(PAGE)
async def run_benchmark(visit: TheVisit, minutes: _Minutes = 60) -> Response:
    return await _page(visit, minutes, await benchmark.run_benchmark(visit.services, visit.caller, BenchmarkSize()))


@router.post(PAGE + "/reset")
async def reset(visit: TheVisit) -> Response:
    await runtime_metrics.reset(visit.services, visit.caller)
    return redirect(PAGE)


async def _page(visit: Visit, minutes: int, timed: BenchmarkResult | None) -> Response:
    now = await runtime_metrics.metrics(visit.services, visit.caller)
    history = (await runtime_metrics.history(visit.services, visit.caller, minutes)).items
    # A minute with no run has no latency, and one with no process has no memory: those are gaps, not zeros.
    latencies = [sample.latency_ms if sample.runs else None for sample in history]
    alive = [sample if sample.memory.processes else None for sample in history]
    charts = {
        "runs": Chart.of_bars([s.success for s in history], [s.failure for s in history]),
        "tokens": Chart.of_bars([s.tokens for s in history]),
        "latency": Chart.of_lines(*([getattr(s, p, None) for s in latencies] for p in ("p50", "p95", "p99"))),
        "memory": Chart.of_lines([s.memory.rss_bytes / limits.MIB if s else None for s in alive]),
        "lag": Chart.of_lines([s.event_loop_lag_ms if s else None for s in alive]),
    }
    span = history[0].at, history[-1].at
    return await visit.page("dashboard", now=now, charts=charts, span=span, minutes=minutes, timed=timed)
