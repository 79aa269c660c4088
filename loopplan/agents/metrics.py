"""Records the runtime's metrics in MongoDB, where those of every process add up. They hold no content."""

import asyncio
import logging
import math
import secrets
import time
from collections import Counter, defaultdict
from contextlib import suppress
from typing import get_args

import psutil

from loopplan.agents.runtime import Ending, Recorder, Run
from loopplan.base import clock
from loopplan.base.shapes import Model
from loopplan.infra.platform import Platform
from loopplan.model.agents import StopReason
from loopplan.store import metrics
from loopplan.store.database import StoreError
from loopplan.store.metrics import ProcessSample

log = logging.getLogger(__name__)

SAMPLE_SECONDS = 5
_PROBES_A_SAMPLE = 20
_SECONDS_BETWEEN_WRITES = 0.2
# Latencies are counted in buckets that grow by this factor, because percentiles themselves cannot be added up.
_GROWTH = 1.05


class Latency(Model):
    p50: float
    p95: float
    p99: float


class Tally(Model):
    runs: int
    success: int
    failure: int
    cancelled: int
    """These count among the failures too."""
    tokens: int
    stop_reasons: dict[StopReason, int]
    latency_ms: Latency


def count(counts: Counter[str], run: Run, ending: Ending, seconds: float) -> None:
    counts[ending] += 1
    counts["tokens"] += run.tokens
    counts[f"ms_{round(math.log(max(seconds * 1000, 0.01), _GROWTH))}"] += 1
    if run.stop_reason:
        counts[run.stop_reason] += 1


def tally(counts: Counter[str]) -> Tally:
    failure = counts["failure"] + counts["cancelled"]
    runs = counts["success"] + failure
    buckets = sorted((int(name.removeprefix("ms_")), n) for name, n in counts.items() if name.startswith("ms_"))

    def percentile(share: float) -> float:
        seen = 0
        for bucket, number in buckets:
            if (seen := seen + number) >= share * runs:
                return round(_GROWTH**bucket, 2)
        return 0

    return Tally(
        runs=runs,
        success=counts["success"],
        failure=failure,
        cancelled=counts["cancelled"],
        tokens=counts["tokens"],
        stop_reasons={reason: counts[reason] for reason in get_args(StopReason)},
        latency_ms=Latency(p50=percentile(0.5), p95=percentile(0.95), p99=percentile(0.99)),
    )


class Metrics:
    """This process's share."""

    def __init__(self, platform: Platform) -> None:
        self._db = platform.db
        self._process = secrets.token_hex(4)
        self._unwritten: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._counted = asyncio.Event()
        self._writing = asyncio.Lock()
        platform.spawn(self._keep_writing())
        platform.spawn(self._keep_sampling())
        platform.closing.push_async_callback(self.write)

    def recorder(self, tenant: str) -> Recorder:
        def record(run: Run, ending: Ending, seconds: float) -> None:
            count(self._unwritten[tenant], run, ending, seconds)
            self._counted.set()

        return record

    async def write(self) -> None:
        async with self._writing:
            counts, self._unwritten = self._unwritten, defaultdict(Counter)
            try:
                if counts:
                    await metrics.add(self._db, counts)
            except StoreError as error:
                # Not tried again: the write may have happened, and it would then count twice.
                log.warning("some of the runtime's metrics were lost: %s", type(error).__name__)

    async def _keep_writing(self) -> None:
        while True:
            await self._counted.wait()
            self._counted.clear()
            await self.write()
            await asyncio.sleep(_SECONDS_BETWEEN_WRITES)

    async def _keep_sampling(self) -> None:
        this, pause, lag = psutil.Process(), SAMPLE_SECONDS / _PROBES_A_SAMPLE, 0.0
        while True:
            rss, lag_ms = this.memory_info().rss, round(lag * 1000, 1)
            sample = ProcessSample(process=self._process, at=clock.now(), rss_bytes=rss, event_loop_lag_ms=lag_ms)
            with suppress(StoreError):
                await metrics.add_sample(self._db, sample)
            lag = 0.0
            for _ in range(_PROBES_A_SAMPLE):
                due = time.monotonic() + pause
                await asyncio.sleep(pause)
                lag = max(lag, time.monotonic() - due)
