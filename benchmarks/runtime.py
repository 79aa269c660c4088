"""The AgentRuntime alone, on a model that answers at once. BENCH_RUNS and BENCH_CONCURRENCY size it."""

import asyncio
import os
import statistics

from loopplan.services.admin.runtime_metrics import time_runtime

ROUNDS = 5


def run(services, folder) -> None:
    runs, concurrency = int(os.environ.get("BENCH_RUNS", 2000)), int(os.environ.get("BENCH_CONCURRENCY", 50))
    asyncio.run(time_runtime(10, 1))
    rounds = sorted((asyncio.run(time_runtime(runs, concurrency)) for _ in range(ROUNDS)), key=lambda r: r.throughput)
    assert all(result.success == runs for result in rounds)
    rates, latency = [result.throughput for result in rounds], rounds[ROUNDS // 2].latency_ms
    print(
        f"runtime alone, {runs} runs at {concurrency} concurrent: {statistics.median(rates):.0f} runs/s"
        f" ({rates[0]:.0f} to {rates[-1]:.0f}); p50 {latency.p50} ms, p95 {latency.p95} ms, p99 {latency.p99} ms"
    )
