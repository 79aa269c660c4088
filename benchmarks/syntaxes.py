"""Runs a second of the same work written as a list of steps and as a graph."""

import statistics
import time
from contextlib import ExitStack, closing

from benchmarks.runs import ROUNDS, SECONDS, start_instant_server
from benchmarks.workloads import CONCURRENCY, IN_A_ROW, ITEMS, PLANS, RUNS_AT_ONCE, STEPS, Driver
from loopplan.cli.stack.daemon import accepts
from tests.approvals.support import steps
from tests.support.deployment import Deployment, ok
from tests.support.plans import COUNT, Team

POST = {
    "httpRequest": {
        "connection": "api",
        "method": "POST",
        "path": "/orders",
        "json": {"item": "pen"},
        "output": {"id": "integer"},
    }
}
TELL = {"sendMessage": {"scope": "ops", "text": "Hello", "completion": "sent"}}


def for_each(step):
    each = {"id": "each", "forEach": "{{ input.items }}", "maxConcurrency": ITEMS, "do": [step]}
    return steps(each, {"return": {"count": "{{ size(steps.each.results) }}"}}, input={"items": "array"})


AS_STEPS = {
    "pipeline": steps(*[POST] * IN_A_ROW, {"return": {"count": IN_A_ROW}}),
    "batch": for_each(POST),
    "steps": steps(
        *[{"setVariable": {"count": "{{ state.count + 1 }}"}}] * STEPS,
        TELL,
        {"return": {"count": "{{ state.count }}"}},
        state={"count": COUNT | {"default": 0}},
    ),
    "fan-out": for_each(TELL),
}


def run(services, folder):
    with ExitStack() as stack:
        api = start_instant_server(services, folder, stack)
        deployment = stack.enter_context(closing(Deployment(services, folder)))
        app = deployment.start_program("loopplan", ["-m", "benchmarks.together", str(deployment.port)])
        app.wait_until(lambda: accepts(deployment.port))
        drivers = [_driver(deployment, api, plans) for plans in (AS_STEPS, PLANS)]
        for workload in AS_STEPS:
            _, *rounds = [[_rate(driver, workload, SECONDS / 2) for driver in drivers] for _ in range(ROUNDS + 1)]
            ratios = [listed / graph for listed, graph in rounds]
            print(f"{workload:<10} steps/graph {statistics.median(ratios):.2f} ({min(ratios):.2f}-{max(ratios):.2f})")


def _driver(deployment, api, plans):
    team = Team(deployment.new_tenant())
    ok(team.admin.put("/api/connections/api", json={"baseUrl": api}))
    for name in AS_STEPS:
        team.publish(plans[name], name)
    return Driver(team.admin.url, team.admin.key)


def _rate(driver, workload, seconds):
    began = time.perf_counter()
    took = driver.loops(lambda: driver.one(workload), seconds, concurrency=RUNS_AT_ONCE.get(workload, CONCURRENCY))
    return len(took) / (time.perf_counter() - began)
