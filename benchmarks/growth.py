"""Ten times the nodes, items, passes, entries or events should cost at most twelve times the time and memory."""

import json
import statistics
import time
import tracemalloc

from loopplan.cli.offline.cases import PlanTestCase
from loopplan.cli.offline.runner import Simulation
from tests.support.deployment import Deployment, ok
from tests.support.plans import COUNT, Team, assign, compiled, edge, expr, fan_out, message, node, plan, ref
from workflows.kernel.machine import Program

COUNTER = {"state": {"n": COUNT | {"default": 0}}, "output": {"n": COUNT}}


def chain_of(count):
    edges = [f"s{i}.completed > s{i + 1}" for i in range(count - 3)]
    last = edge(f"s{count - 3}.completed > done", n=ref("state.n"))
    return plan([assign(f"s{i}", n=expr("state.n + 1")) for i in range(count - 2)], [*edges, last], **COUNTER)


def loop_of(count):
    nodes = [node("again", "loop", {"maxIterations": count}), assign("add", n=expr("state.n + 1"))]
    edges = ["again.body > add", "add.completed > again.next", edge("again.exhausted > done", n=ref("state.n"))]
    return plan(nodes, edges, **COUNTER)


def run(services, folder):
    print(f"{'':<44} {'small':>9} {'large':>9}  ratio")
    for name, small, make in (
        ("compile, nodes", 200, _compiling),
        ("kernel, items", 1000, lambda n: _simulating(fan_out(message("tell"), n), {"items": [0] * n})),
        ("kernel, passes", 10_000, lambda n: _simulating(loop_of(n), {})),
    ):
        _row(name, small, make, _seconds, "s")
        _row(f"{name}, peak memory", small, make, _peak_mebibytes, "MiB")
    deployment = Deployment(services, folder).start()
    try:
        team = Team(deployment.new_tenant())
        for name, small, make in (
            ("a run through REST, nodes", 200, lambda n: _running(team, chain_of(n), {})),
            (
                "a run through REST, items",
                1000,
                lambda n: _running(team, fan_out(message("tell"), n), {"items": [0] * n}),
            ),
            ("a run through REST, passes", 10_000, lambda n: _running(team, loop_of(n), {})),
            ("read a run's events", 10_000, lambda n: _reading_events(team, n)),
            ("write and list state entries", 1000, lambda n: _writing(team, n)),
        ):
            _row(name, small, make, _seconds, "s")
    finally:
        deployment.close()


def _row(name, small, make, measure, unit):
    works = make(small), make(10 * small)
    works[0]()
    a, b = map(statistics.median, zip(*[[measure(work) for work in works] for _ in range(3)], strict=True))
    print(f"{f'{name} ({small:,}), {unit}':<44} {a:>9.3f} {b:>9.3f} {b / a:>6.1f}", flush=True)


def _seconds(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def _peak_mebibytes(work):
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 2**20


def _compiling(count):
    written = json.loads(json.dumps(chain_of(count)))
    return lambda: compiled(written).plan.text()


def _simulating(written, given):
    program = Program(compiled(written).plan)
    case = PlanTestCase.model_validate({"name": "", "input": given, "expect": {"status": "succeeded"}})

    def work():
        simulation = Simulation(program, case)
        simulation.run()
        assert simulation.kernel.state.ending.status == "succeeded"

    return work


def _running(team, written, given):
    version = team.publish(written)["version"]

    def work():
        ended = team.ended(team.start(version=version, input=given), 5)
        assert ended["status"] == "succeeded"
        return ended["runId"]

    return work


def _reading_events(team, count):
    finished = _running(team, loop_of(count), {})()
    return lambda: team.events(finished)


def _writing(team, count):
    def work():
        prefix = f"/bench/{time.time_ns()}"
        for start in range(0, count, 1000):
            writes = [{"path": f"{prefix}/{i}", "value": {"n": i}} for i in range(start, start + 1000)]
            ok(team.admin.post("/api/state/batch", json={"writes": writes}))
        assert len(team.all_of("/api/state/entries", prefix=prefix)) == count

    return work
