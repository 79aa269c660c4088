"""The CPU that resuming a batch of 10,000 HTTP calls with one failure takes, against that of the run itself."""

import statistics
from contextlib import ExitStack, closing

from benchmarks.measures import cpu_seconds
from benchmarks.runs import ROUNDS, start_instant_server
from tests.approvals.support import steps
from tests.support.deployment import Deployment, ok
from tests.support.plans import Team

ITEMS = 10_000


def batch(path):
    call = {
        "connection": "api",
        "method": "POST",
        "path": path,
        "json": {"item": "{{ item }}"},
        "output": {"id": "integer"},
    }
    each = {
        "id": "each",
        "forEach": "{{ input.items }}",
        "do": [{"id": "call", "httpRequest": call}],
        "maxConcurrency": 50,
    }
    return steps(
        each | {"result": "{{ steps.call.body.id }}"},
        {"return": {"count": "{{ size(steps.each.results) }}"}},
        input={"items": ["integer"]},
    )


def run(services, folder):
    with ExitStack() as stack:
        api = start_instant_server(services, folder, stack)
        deployment = stack.enter_context(closing(Deployment(services, folder))).start()
        team = Team(deployment.new_tenant())
        ok(team.admin.put("/api/connections/api", json={"baseUrl": api}))
        team.publish(batch("/{{ item == 5000 ? 'flaky' : 'orders' }}"))

        def cpu():
            return sum(map(cpu_seconds, (deployment.api, deployment.worker, services.temporal, services.mongod)))

        rounds = []
        for _ in range(ROUNDS):
            began = cpu()
            assert team.ended(run_id := team.start(input={"items": list(range(ITEMS))}), 10)["status"] == "failed"
            failed = cpu()
            assert len(ok(team.admin.post(f"/api/runs/{run_id}/resume"))["reused"]) == ITEMS - 1
            assert team.ended(run_id)["output"] == {"count": ITEMS}
            rounds.append((failed - began, cpu() - failed))
    ratios = [resume / own for own, resume in rounds]
    own, resume = (statistics.median(times) for times in zip(*rounds, strict=True))
    print(f"CPU of all four processes: the run {own:.1f} s, its resume {resume:.1f} s")
    print(f"resume/run {statistics.median(ratios):.2f} ({min(ratios):.2f}-{max(ratios):.2f}), goal 0.2")
