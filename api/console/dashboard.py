"""The AgentRuntime's metrics, as tiles and charts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Annotated, Literal, Self, get_args

from fastapi import Query, Response

from api.console.visits import TheVisit, Visit, page_router, redirect
from loopplan.base import limits
from loopplan.model.usage import Dimension
from loopplan.services.admin import runtime_metrics
from loopplan.services.admin.runtime_metrics import BenchmarkResult, BenchmarkSize
from loopplan.services.usage import reports
from loopplan.store.metrics import HISTORY_MINUTES


@dataclass(frozen=True)
class Chart:
    kind: Literal["bars", "lines"]
    top: float
    """The value at the upper edge."""
    peak: float
    paths: list[str]

    @classmethod
    def of_bars(cls, *stacked: Sequence[float]) -> Self:
        peak = max(map(sum, zip(*stacked, strict=True)))
        top, slot = _round_up(peak), 100 / len(stacked[0])
        floors, paths = [100.0] * len(stacked[0]), []
        for series in stacked:
            bars = []
            for place, value in enumerate(series):
                if height := value / top * 100:
                    left = (place + 0.15) * slot
                    bars.append(f"M{left:.2f} {floors[place]:.1f}v{-height:.1f}h{slot * 0.7:.2f}v{height:.1f}z")
                    floors[place] -= height
            paths.append("".join(bars))
        return cls("bars", top, peak, paths)

    @classmethod
    def of_lines(cls, *lines: Sequence[float | None]) -> Self:
        peak = max(value or 0 for line in lines for value in line)
        top = _round_up(peak)
        return cls("lines", top, peak, [_line(line, top) for line in lines])


def _line(values: Sequence[float | None], top: float) -> str:
    moves, slot = [], 100 / len(values)
    for place, value in enumerate(values):
        if value is not None:
            point = f"{(place + 0.5) * slot:.2f} {100 - value / top * 100:.1f}"
            # A stroke of no length, so that a point between two gaps shows as a dot.
            moves.append(f"L{point}" if place and values[place - 1] is not None else f"M{point}h0")
    return "".join(moves)


def _round_up(peak: float) -> float:
    """A number whose half is round too."""
    power: float = 10 ** math.floor(math.log10(max(peak, 2)))
    return next(step * power for step in (1, 2, 4, 6, 8, 10) if step * power >= max(peak, 2))


router = page_router()
PAGE = "/dashboard/agent-runtime"
_Minutes = Annotated[int, Query(ge=1, le=HISTORY_MINUTES)]
_Days = Annotated[int, Query(ge=1, le=30)]


@router.get(PAGE)
async def show_dashboard(visit: TheVisit, minutes: _Minutes = 60, days: _Days = 7) -> Response:
    return await _page(visit, minutes, days, None)


@router.post(PAGE)
async def run_benchmark(visit: TheVisit, minutes: _Minutes = 60, days: _Days = 7) -> Response:
    return await _page(
        visit, minutes, days, await runtime_metrics.run_benchmark(visit.services, visit.caller, BenchmarkSize())
    )


@router.post(PAGE + "/reset")
async def reset(visit: TheVisit) -> Response:
    await runtime_metrics.reset(visit.services, visit.caller)
    return redirect(PAGE)


async def _page(visit: Visit, minutes: int, days: int, timed: BenchmarkResult | None) -> Response:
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
    since = now.at.date() - timedelta(days=days - 1)
    spent = {by: (await reports.report(visit.services, visit.caller, by, since)).items for by in get_args(Dimension)}
    return await visit.page(
        "dashboard", now=now, charts=charts, span=span, minutes=minutes, timed=timed, days=days, spent=spent
    )
