"""Runs or calls a second, through REST, beside the peers: interleaved rounds, medians, and the spread.

BENCH_ROUNDS and BENCH_SECONDS size it. BENCH_WORKLOADS and BENCH_CONTENDERS are comma-separated lists that narrow it.
"""

import os
import statistics
import time
from collections import Counter
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial

import httpx

from benchmarks.measures import cpu_seconds, percentile_ms
from benchmarks.peers.postgres import running_postgres
from benchmarks.workloads import CALLS, CONCURRENCY, MESSAGES, RUNS_AT_ONCE, Driver, driver_for
from loopplan.cli.stack.daemon import accepts
from tests.support.deployment import Deployment, ok
from tests.support.plans import Team

ROUNDS, SECONDS = int(os.environ.get("BENCH_ROUNDS", 3)), float(os.environ.get("BENCH_SECONDS", 6))
PEERS = ["floor", "temporal", "langgraph", "langgraph-by-hand", "dbos", "dbos-by-hand"]
CALLERS = ["loopplan", "loopplan-apart", "temporal", "langgraph", "dbos"]
GOALS = {
    "temporal": {"pipeline": 5, "batch": 5, "chain": 2, "steps": 15, "fan-out": 50},
    "langgraph": {"pipeline": 1.2, "batch": 2, "steps": 4, "fan-out": 12},
    "dbos": {"pipeline": 1, "batch": 2.5, "fan-out": 12},
    "floor": {"chain": 0.75, "steps": 0.75, "fan-out": 0.4},
}


@dataclass
class Contender:
    name: str
    driver: Driver
    processes: dict
    count_messages: object
    count_calls: object
    rates: list = field(default_factory=list)
    took: list = field(default_factory=list)
    cpu: Counter = field(default_factory=Counter)

    def round(self, workload, **size):
        count, each = (self.count_calls, CALLS) if workload in CALLS else (self.count_messages, MESSAGES)
        effects, began = count(), time.perf_counter()
        before = {name: cpu_seconds(process) for name, process in self.processes.items()}
        took = self.driver.loops(lambda: self.driver.one(workload), **size)
        self.rates.append(len(took) * CALLS.get(workload, 1) / (time.perf_counter() - began))
        self.took += took
        self.cpu.update({name: cpu_seconds(process) - before[name] for name, process in self.processes.items()})
        assert count() - effects == len(took) * each[workload], f"{self.name} miscounted"


def run(services, folder):
    names = os.environ.get("BENCH_CONTENDERS", ",".join(["loopplan", "loopplan-apart", *PEERS])).split(",")
    with ExitStack() as stack:
        postgres = stack.enter_context(running_postgres(folder)) if any("dbos" in name for name in names) else None
        api = start_instant_server(services, folder, stack)
        everyone = [_start(name, services, folder, postgres, api, stack) for name in names]
        for workload in os.environ.get("BENCH_WORKLOADS", ",".join([*CALLS, *MESSAGES])).split(","):
            # The floor and the hand-batched peers differ from the others only in how they write messages.
            contenders = [one for one in everyone if workload in MESSAGES or one.name in CALLERS]
            for contender in contenders:
                contender.round(workload, times=5, concurrency=5)
                contender.rates, contender.took, contender.cpu = [], [], Counter()
            for _ in range(ROUNDS):
                for contender in contenders:
                    contender.round(workload, seconds=SECONDS, concurrency=RUNS_AT_ONCE.get(workload, CONCURRENCY))
                    # Temporal goes on working after a burst, which the next in line should not pay for.
                    time.sleep(1)
            _report(workload, contenders)


def start_instant_server(services, folder, stack):
    """Gives its URL."""
    host = stack.enter_context(closing(Deployment(services, folder)))
    host.start_program("instant", ["-m", "benchmarks.instant", str(host.port)]).wait_until(lambda: accepts(host.port))
    return host.url


def _start(name, services, folder, postgres, api, stack):
    deployment = Deployment(services, folder)
    stack.callback(deployment.close)
    port, shared = str(deployment.port), {"temporal": services.temporal, "mongod": services.mongod}
    if name == "loopplan-apart":
        own = {"api": deployment.start().api, "worker": deployment.worker}
    elif name == "loopplan":
        own = {"app": deployment.start_program(name, ["-m", "benchmarks.together", port])}
    else:
        env = {"API": api} | ({"POSTGRES": postgres.url} if postgres else {})
        own = {"app": deployment.start_program(name, ["-m", "benchmarks.peers.front", name, port], env)}
        shared = {"postgres": postgres} if "dbos" in name else shared
    next(iter(own.values())).wait_until(lambda: accepts(deployment.port))

    def count_calls():
        return httpx.get(f"{api}/calls").json()

    if name.startswith("loopplan"):
        team = Team(deployment.new_tenant())
        ok(team.admin.put("/api/connections/api", json={"baseUrl": api, "auth": {"bearer": "a-secret-token"}}))
        count_messages = partial(deployment.mongo.messages.count_documents, {})
        return Contender(name, driver_for(team), own | shared, count_messages, count_calls)
    counted = f"{deployment.url}/messages"
    return Contender(
        name, Driver(deployment.url), own | shared, lambda: httpx.get(counted, timeout=60).json(), count_calls
    )


def _report(workload, contenders):
    rate = "calls/s (range)" if workload in CALLS else "runs/s (range)"
    print(f"\n{workload:<18} {rate:<22} {'ours/theirs (range)':<22} goal   p50 ms  p99 ms  CPU ms a run")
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
