"""How long one tenant's approval takes while another does the costliest things that the limits allow, and memory.

BENCH_LOADS is a comma-separated list that narrows it.
"""

import json
import os
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from benchmarks.measures import mebibytes, percentile_ms
from benchmarks.workloads import driver_for
from tests.support.deployment import Deployment, ok
from tests.support.plans import (
    COUNT,
    LIST,
    TEXT,
    Team,
    approval,
    assign,
    edge,
    expr,
    fan_out,
    literal,
    message,
    node,
    plan,
    ref,
    takes,
)

APPROVAL = plan([approval("approve")], ["approve.approved > done", "approve.rejected > failure"])
SMALL = plan([message("tell")], ["tell.completed > done"])
NUMBERS = LIST | {"items": {"type": "integer"}}
LONGEST_SECONDS = 30


def repeating(passes, source, state, **header):
    """A loop that assigns one expression in each pass, and goes on whether or not that fails."""
    nodes = [node("again", "loop", {"maxIterations": passes}), takes(assign("work", n=expr(source)), i=COUNT)]
    edges = [edge("again.body > work", i=ref("output.index")), "again.exhausted > done"]
    return plan(
        nodes, [*edges, "work.completed > again.next", "work.failed > again.next"], state={"n": state}, **header
    )


def finish(team, written, **given):
    return team.ended(team.start(written, "load", input=given), minutes=5)


def filters(team):
    source = "size(plan.input.ids.filter(x, !(x in plan.input.known)))"
    written = repeating(200, source, COUNT | {"default": 0}, input={"ids": NUMBERS, "known": NUMBERS})
    finish(team, written, ids=list(range(9000)), known=list(range(100_000)))


def sums(team):
    rows = LIST | {"items": {"type": "object", "properties": {"n": COUNT, "note": TEXT}}}
    written = repeating(4000, "state.n + plan.input.rows[input.i].n", COUNT | {"default": 0}, input={"rows": rows})
    for _ in range(10):
        assert finish(team, written, rows=[{"n": 1, "note": "A row"}] * 4000)["state"] == {"n": 4000}


def limit(team):
    """Each pass runs into the limit of operations."""
    source = "plan.input.ids.all(x, plan.input.ids.exists(y, x == y)) ? 1 : 0"
    finish(team, repeating(30, source, COUNT | {"default": 0}, input={"ids": NUMBERS}), ids=list(range(9000)))


def replaces(team):
    source = "plan.input.template.replace('{name}', plan.input.name)"
    written = repeating(300, source, TEXT | {"default": ""}, input={"template": TEXT, "name": TEXT})
    finish(team, written, template="{name}" * 20_000, name="n" * 100_000)


def with_expressions(count, salt=0):
    cases = [{"port": "yes", "when": f"state.n == {salt * count + number}"} for number in range(1, count + 1)]
    edges = ["pick.yes > done", "pick.default > wait", "wait.approved > done", "wait.rejected > done"]
    nodes = [node("pick", "condition", {"cases": cases}), approval("wait")]
    return plan(nodes, edges, state={"n": COUNT | {"default": 0}})


def validation(team):
    body = json.dumps(with_expressions(16_000))
    with ThreadPoolExecutor(3) as threads:
        answers = threads.map(lambda _: ok(team.admin.post("/api/plans/validate", content=body)), range(3))
        assert list(answers) == [{"diagnostics": []}] * 3


def versions(team):
    for salt in range(128):
        team.item(team.ana, team.start(with_expressions(100, salt), "load"))


def patterns(team):
    schema = {"type": "object", "properties": {"product": {"type": "string", "pattern": r"^(\w+\s?)*$"}}}
    contract = {"input": {"schema": schema}, "trigger": {"pattern": "/tasks/*/requests/*"}}
    ok(team.admin.put("/api/agents/desk", json={"stateContract": contract | {"delivery": {"mode": "intake-only"}}}))
    ok(team.admin.post("/api/agents/desk/contract/apply"))
    for number in range(100):
        value = {"product": "Wireless bluetooth earphones with charging case" * 1000 + "!"}
        ok(team.admin.put(f"/api/state/entries/tasks/{number}/requests/a", json={"value": value}))


def children(team):
    team.publish(SMALL, "child")
    ended = finish(team, fan_out(node("call", "call_plan", {"plan": "child"}), 2000), items=list(range(2000)))
    assert ended["output"] == {"count": 2000}


def triggers(team):
    team.publish(SMALL, "load")
    ok(team.admin.put("/api/triggers/orders", json={"plan": "load", "source": {"state": "/orders/*"}}))
    ok(
        team.admin.post(
            "/api/state/batch", json={"writes": [{"path": f"/orders/{n}", "value": n} for n in range(1000)]}
        )
    )
    while ok(team.admin.get("/api/runs?status=running&limit=1"))["items"]:
        time.sleep(0.2)


def nesting(team):
    items = {"items": literal(list(range(1000))), "maxConcurrency": 1000}
    nodes = [node("outer", "fan_out", items | {"join": "all"}), node("inner", "fan_out", items | {"join": "each"})]
    nodes += [approval("approve"), node("each", "join", {}), node("all", "join", {})]
    edges = ["outer.item > inner", "inner.item > approve", "approve.approved > each", "approve.rejected > each"]
    ended = finish(team, plan(nodes, [*edges, "each.completed > all", "all.completed > done"]))
    assert ended["error"]["code"] == "limit.open_steps"


def inputs(team):
    """Runs that wait with the input that takes most memory."""
    team.publish(APPROVAL | {"input": {"rows": LIST}}, "load")
    body = json.dumps({"plan": "load", "input": {"rows": [{"a": n % 10} for n in range(125_000)]}}, separators=",:")
    for _ in range(60):
        started = team.admin.post("/api/runs", content=body, headers={"Content-Type": "application/json"})
        team.item(team.ana, ok(started)["runId"])


def backlog(team):
    """10,000 runs that were started while no worker ran."""
    deployment, driver = team.deployment, driver_for(team)
    deployment.worker.stop()
    driver.loops(lambda: driver.start("steps"), times=10_000)
    deployment.worker = deployment.start_worker()
    return lambda: time.sleep(LONGEST_SECONDS)


LOADS = [filters, sums, limit, replaces, validation, versions, patterns, children, triggers, nesting, inputs, backlog]


def run(services, folder):
    chosen = os.environ.get("BENCH_LOADS", ",".join(load.__name__ for load in LOADS)).split(",")
    print("load        seconds  idle ms  approvals  median ms (ratio)  p95 ms  worst ms  API MiB  worker MiB")
    for load in (load for load in LOADS if load.__name__ in chosen):
        with closing(Deployment(services, folder)) as deployment:
            _measure(deployment.start(), load)


def _measure(deployment, load):
    busy, neighbour = Team(deployment.new_tenant()), Team(deployment.new_tenant())
    busy.deployment = deployment
    neighbour.publish(APPROVAL)
    idle = statistics.median([_approve(neighbour) for _ in range(15)])
    work = load(busy) if load is backlog else lambda: load(busy)
    # Long enough for the processes to forget the neighbour, so that its first approval meets the load at full speed.
    time.sleep(4.5 if load is not backlog else 0)
    with ThreadPoolExecutor(1) as thread:
        began, took, memory, working = time.perf_counter(), [], [], thread.submit(work)
        time.sleep(1)
        while not (working.done() and took):
            took.append(_approve(neighbour))
            memory.append((mebibytes(deployment.api), mebibytes(deployment.worker)))
        working.result()
    median, (api, worker) = statistics.median(took), map(max, zip(*memory, strict=True))
    print(
        f"{load.__name__:<11}{time.perf_counter() - began:>8.1f}{1000 * idle:>9.0f}{len(took):>11}"
        f"{1000 * median:>11.0f} ({median / idle:.1f}x){percentile_ms(took, 0.95):>9.0f}{1000 * max(took):>10.0f}"
        f"{api:>9.0f}{worker:>12.0f}",
        flush=True,
    )


def _approve(team):
    """From the start of a run, through its inbox item and the decision, to its end."""
    began = time.perf_counter()
    team.approve(run := team.start())
    assert team.ended(run)["status"] == "succeeded"
    took = time.perf_counter() - began
    time.sleep(0.2)
    return took
