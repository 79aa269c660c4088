"""A worker that dies in the middle of a series of quick calls, which Temporal knows nothing of yet."""

from pathlib import Path

from tests.connections.support import Service, connect, output
from tests.support.deployment import eventually
from tests.support.outside import serving
from tests.support.plans import Team

DYING_WORKER = Path(__file__).parents[1] / "runs" / "dying_worker.py"


def test_the_next_worker_goes_on_from_the_stored_results_and_repeats_no_call(deploy):
    deployment, service = deploy(), Service()
    deployment.start_api(deployment.port)
    team = Team(deployment.new_tenant())
    # The commit that the worker dies after has the start mark of the third call, so only that one is in doubt.
    calls = [{"connection": "keyed" if n == 2 else "erp", "method": "POST", "path": f"/{n}"} for n in range(5)]
    steps = [{"id": f"call{n}", "httpRequest": call} for n, call in enumerate(calls)]
    steps.append({"return": {"first": "{{ steps.call0.status }}"}})
    with serving(service.app):
        connect(team, service.url)
        connect(team, service.url, "keyed", idempotent=True)
        dying = deployment.start_program("dying", [DYING_WORKER, "2"])
        run = team.start({"apiVersion": "loop.plan/v1", "kind": "PlanVersion", "steps": steps})
        eventually(lambda: not dying.running, seconds=60)
        assert [len(service.to(f"/{n}")) for n in range(5)] == [1, 1, 0, 0, 0]
        deployment.start_worker()
        assert output(team, run) == {"first": 200}
        assert [len(service.to(f"/{n}")) for n in range(5)] == [1] * 5
