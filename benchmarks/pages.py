"""Each page of the console, on a small and on a large database, in interleaved rounds."""

import statistics
import time
from collections import defaultdict
from contextlib import ExitStack

from benchmarks import filling
from tests.console.support import long_plan, signed_in
from tests.support.deployment import Deployment, ok
from tests.support.dialogue import Chat, add_facade
from tests.support.plans import Team

ROUNDS = 15


def run(services, folder) -> None:
    with ExitStack() as stack:
        small, large = (_prepare(stack, services, folder, size) for size in (filling.SMALL, filling.FULL))
        firsts = [_catch_up(*side["long run"]) for side in (small, large)]
        times = defaultdict(list)
        for _ in range(1 + ROUNDS):
            for name in small:
                times[name].append([_milliseconds(*side[name]) for side in (small, large)])
    full = filling.FULL
    print(
        f"pages, with {filling.SMALL.runs} runs and entries, and with {full.runs:,} runs and {full.entries:,} entries:"
    )
    for name, (_, *rounds) in times.items():
        ratios = sorted(on_large / on_small for on_small, on_large in rounds)
        on_small, on_large = map(statistics.median, zip(*rounds, strict=True))
        spread = f"{statistics.median(ratios):.2f}x ({ratios[0]:.2f} to {ratios[-1]:.2f})"
        print(f"  {name:<24}{on_small:6.1f} ms {on_large:6.1f} ms  {spread}")
    looks = firsts[1]
    print(
        f"  a first visit to the run of {full.long_run_events:,} events: {len(looks)} requests,"
        f" of {statistics.median(looks):.0f} ms at the median and {max(looks):.0f} ms at most"
    )


def _prepare(stack, services, folder, size):
    """A client and an address for each page."""
    deployment = Deployment(services, folder)
    stack.callback(deployment.close)
    deployment.start_api(deployment.port)
    team = Team(deployment.new_tenant())
    filled = filling.fill(deployment.mongo, team, size)
    team.publish(long_plan(197), "long")
    add_facade(team.admin)
    ok(team.admin.put("/api/members/ana", json={"role": "admin"}))
    ok(team.admin.put("/api/connections/erp", json={"baseUrl": "https://erp.example.com"}))
    ok(team.admin.put("/api/hooks/ci", json={"verify": "bearer", "secret": "the-hooks-secret", "path": "/builds/last"}))
    pages = {
        "inbox": "/inbox",
        "approval": f"/inbox/{filled.runs['running']}/approve",
        "runs": "/runs",
        "runs, failed": "/runs?status=failed",
        "runs, by key": "/runs?key=order-50",
        "runs, waiting on ana": "/runs?waitingOn=ana",
        "runs, by a common word": "/runs?q=order",
        "runs, by a rare word": "/runs?q=order+50",
        "audit": "/audit",
        "run": f"/runs/{filled.runs['succeeded']}",
        "long run": f"/runs/{filled.long_run}",
        "plans": "/plans",
        "plan": f"/plans/{filling.PLAN}",
        "plan of 200 nodes": "/plans/long",
        "chats": "/chat",
        "chat": f"/chat/{Chat(team.ana).id}",
        "state": "/state",
        "state, by prefix": "/state?prefix=/tasks/0",
        "state entry": f"/state/events/{filled.event_id}",
        "intake requests": "/state/intake",
        "failed wakes": "/state/wakes",
        "state rules": "/state/rules",
        "connections": "/connections",
        "hooks": "/connections/hooks",
        "dashboard": "/dashboard/agent-runtime",
    }
    visitor = signed_in(team.ana)
    return {name: (visitor, address) for name, address in pages.items()} | {"/metrics": (team.admin, "/metrics")}


def _timed(client, address):
    began = time.perf_counter()
    response = client.get(address, follow_redirects=False)
    assert response.status_code == 200, address
    return (time.perf_counter() - began) * 1000, response.text


def _milliseconds(client, address):
    return _timed(client, address)[0]


def _catch_up(client, address):
    """The time of each request until the run's graph has counted all its events."""
    looks = [_timed(client, address)]
    while "catching up" in looks[-1][1]:
        looks.append(_timed(client, address))
    return [milliseconds for milliseconds, _ in looks]
