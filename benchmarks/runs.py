"""Runs a second, through REST, beside the peers: interleaved rounds, medians, and the spread.

BENCH_ROUNDS and BENCH_SECONDS size it. BENCH_WORKLOADS and BENCH_CONTENDERS are comma-separated lists that narrow it.
"""

import os
import statistics
import time
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, field

import httpx

from benchmarks.measures import cpu_seconds, percentile_ms
from benchmarks.peers.postgres import running_postgres
from benchmarks.workloads import MESSAGES, Driver, driver_for
from loopplan.cli.stack.daemon import accepts
from tests.support.deployment import Deployment
from tests.support.plans import Team

ROUNDS, SECONDS = int(os.environ.get("BENCH_ROUNDS", 3)), float(os.environ.get("BENCH_SECONDS", 6))
PEERS = ["floor", "temporal", "langgraph", "langgraph-by-hand", "dbos", "dbos-by-hand"]
GOALS = {
    "temporal": {"chain": 2, "steps": 10, "fan-out": 20},
    "langgraph": {"chain": 1, "steps": 2.5, "fan-out": 8},
    "dbos": {"chain": 1, "fan-out": 8},
    "floor": {"chain": 0.75, "steps": 0.75, "fan-out": 0.4},
}


@dataclass
class Contender:
    name: str
    driver: Driver
    processes: dict
    count_messages: object
    rates: list = field(default_factory=list)
    took: list = field(default_factory=list)
    cpu: Counter = field(default_factory=Counter)

    def round(self, workload, **size):
        messages, began = self.count_messages(), time.perf_counter()
        before = {name: cpu_seconds(process) for name, process in self.processes.items()}
        took = self.driver.loops(lambda: self.driver.one(workload), **size)
        self.rates.append(len(took) / (time.perf_counter() - began))
        self.took += took
        self.cpu.update({name: cpu_seconds(process) - before[name] for name, process in self.processes.items()})
        assert self.count_messages() - messages == len(took) * MESSAGES[workload], f"{self.name} miscounted"


def run(services, folder):
    names = os.environ.get("BENCH_CONTENDERS", ",".join(["loopplan", "loopplan-apart", *PEERS])).split(",")
    with ExitStack() as stack:
        postgres = stack.enter_context(running_postgres(folder)) if any("dbos" in name for name in names) else None
        contenders = [_start(name, services, folder, postgres, stack) for name in names]
        for workload in os.environ.get("BENCH_WORKLOADS", ",".join(MESSAGES)).split(","):
            for contender in contenders:
                contender.round(workload, times=5, concurrency=5)
                contender.rates, contender.took, contender.cpu = [], [], Counter()
            for _ in range(ROUNDS):
                for contender in contenders:
                    contender.round(workload, seconds=SECONDS)
                    # Temporal goes on working after a burst, which the next in line should not pay for.
                    time.sleep(1)
            _report(workload, contenders)


def _start(name, services, folder, postgres, stack):
    deployment = Deployment(services, folder)
    stack.callback(deployment.close)
    port, shared = str(deployment.port), {"temporal": services.temporal, "mongod": services.mongod}
    if name == "loopplan-apart":
        own = {"api": deployment.start().api, "worker": deployment.worker}
    elif name == "loopplan":
        own = {"app": deployment.start_program(name, ["-m", "benchmarks.together", port])}
    else:
        env = {"POSTGRES": postgres.url} if postgres else {}
        own = {"app": deployment.start_program(name, ["-m", "benchmarks.peers.front", name, port], env)}
        shared = {"postgres": postgres} if "dbos" in name else shared
    next(iter(own.values())).wait_until(lambda: accepts(deployment.port))
    if name.startswith("loopplan"):
        driver = driver_for(Team(deployment.new_tenant()))
        return Contender(name, driver, own | shared, lambda: deployment.mongo.messages.count_documents({}))
    counted = f"{deployment.url}/messages"
    return Contender(name, Driver(deployment.url), own | shared, lambda: httpx.get(counted, timeout=60).json())


def _report(workload, contenders):
    print(f"\n{workload:<18} {'runs/s (range)':<22} {'ours/theirs (range)':<22} goal   p50 ms  p99 ms  CPU ms a run")
    for contender in contenders:
        ratios = [ours / theirs for ours, theirs in zip(contenders[0].rates, contender.rates, strict=True)]
        goal = GOALS.get(contender.name, {}).get(workload, "")
        costs = {name: 1000 * seconds / len(contender.took) for name, seconds in contender.cpu.items()}
        print(
            f"{contender.name:<18} {_spread(contender.rates, 1):<22} {_spread(ratios, 2):<22} {goal:<5}"
            f"{percentile_ms(contender.took, 0.5):>8.0f}{percentile_ms(contender.took, 0.99):>8.0f}  "
            + ", ".join(f"{name} {cost:.1f}" for name, cost in costs.items()),
            flush=True,
        )


def _spread(values, digits):
    return f"{statistics.median(values):.{digits}f} ({min(values):.{digits}f}-{max(values):.{digits}f})"
