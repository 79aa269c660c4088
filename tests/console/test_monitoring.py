import json
import re
import signal
from pathlib import Path

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from loopplan.cli.stack.daemon import free_port
from tests.console.support import signed_in, text_of
from tests.support.deployment import Deployment, User, eventually, ok
from tests.support.dialogue import add_classifier
from tests.support.model_server import ModelServer, envelope
from tests.support.plans import Team, review

TOKEN = "the-operators-own-token"


@pytest.fixture(scope="module")
def deployment(services, tmp_path_factory):
    env = {"LOOPPLAN_METRICS_TOKEN": TOKEN, "LOOPPLAN_METRICS_PORT": str(free_port()), "LOOPPLAN_LOG_LEVEL": "info"}
    with ModelServer() as model:
        model.default = envelope({"code": "8518.30"})
        deployment = Deployment(services, tmp_path_factory.mktemp("monitoring"), model.env() | env)
        yield deployment.start()
        deployment.close()


def figure(response, name, **labels):
    assert response.status_code == 200, response.text
    samples = [sample for family in text_string_to_metric_families(response.text) for sample in family.samples]
    [value] = [sample.value for sample in samples if sample.name == name and labels.items() <= sample.labels.items()]
    return value


def request_classification(admin):
    add_classifier(admin)
    write = {"value": {"product": "earphones"}, "dispatch": "async"}
    ok(admin.put("/api/state/entries/tasks/1/requests/r", json=write))


def test_open_approvals_and_their_age_are_shown_only_to_those_who_may_see_them(team, deployment):
    other, operator, tenant = Team(deployment.new_tenant()), User(deployment.url, TOKEN), team.admin.tenant
    runs = [team.start(review()) for _ in range(3)]
    team.approve(runs[0])
    for run in runs[1:]:
        team.item(team.ana, run)
    for scraper in (team.admin, operator):
        scraped = scraper.get("/metrics")
        assert figure(scraped, "loopplan_open_approvals", tenant=tenant) == 2
        assert figure(scraped, "loopplan_open_callbacks", tenant=tenant) == 1
        assert 0 < figure(scraped, "loopplan_oldest_approval_seconds", tenant=tenant) < 600
        assert runs[0] not in scraped.text
    assert figure(operator.get("/metrics"), "loopplan_open_approvals", tenant=other.admin.tenant) == 0
    assert tenant not in other.admin.get("/metrics").text
    assert (httpx.get(f"{deployment.url}/metrics").status_code, team.ana.get("/metrics").status_code) == (401, 403)
    assert operator.get("/api/runs").status_code == 401
    route = {"route": "/api/runs/{id}/steps/{stepId}/decision", "status": "200"}
    assert figure(scraped, "loopplan_http_request_seconds_count", **route) >= 1


def test_a_wake_in_the_worker_shows_in_the_apis_metrics_and_on_the_dashboard(admin, deployment):
    request_classification(admin)
    eventually(lambda: figure(admin.get("/metrics"), "loopplan_agent_runs_total", outcome="success") == 1)
    boss = signed_in(admin)
    assert "Agent runs 1 " in boss.read("/dashboard/agent-runtime?minutes=1440")
    assert "Benchmark on an instant model: 1,000 runs" in text_of(boss.submit("/dashboard/agent-runtime"))
    assert "Agent runs 0 " in text_of(boss.submit("/dashboard/agent-runtime/reset"))
    own = httpx.get(f"http://127.0.0.1:{deployment.env['LOOPPLAN_METRICS_PORT']}/metrics")
    assert figure(own, "loopplan_activity_seconds_count", activity="wake", outcome="completed") == 1
    assert admin.tenant not in own.text
    manual = (Path(__file__).parents[2] / "docs/monitoring.md").read_text("utf-8")
    served = own.text + admin.get("/metrics").text
    assert set(re.findall(r"\bloopplan_\w+", manual)) <= set(re.findall(r"# TYPE (\w+)", served))


def test_log_lines_are_json_with_run_and_step_ids(team, deployment):
    def lines(daemon):
        return [json.loads(line) for line in daemon.log.read_text().splitlines() if line.startswith("{")]

    add_classifier(team.admin)
    ok(team.admin.put("/api/scopes/ops", json={"agents": ["classifier"]}))
    run = team.start(review(responder="classifier"))
    team.approve(run)
    # The scripted model's reply is not the output that the step asks for.
    assert team.ended(run)["error"]["cause"]["code"] == "agent.output_invalid"
    assert any((line.get("runId"), line.get("stepId")) == (run, "approve") for line in lines(deployment.api))
    assert any((line.get("runId"), line.get("stepId")) == (run, "ask") for line in lines(deployment.worker))
    assert team.ana.key not in deployment.logs()
    own = httpx.get(f"http://127.0.0.1:{deployment.env['LOOPPLAN_METRICS_PORT']}/metrics")
    assert figure(own, "loopplan_attempt_seconds_count", kind="run_agent", outcome="failed") == 1


def test_the_outboxes_lag_while_no_worker_runs(team, deployment):
    """The last test here, because it leaves the deployment without a worker."""
    deployment.worker.stop(signal.SIGKILL)
    request_classification(team.admin)
    run = team.start(review())
    scraped = team.admin.get("/metrics")
    for outbox in ("wakes", "runs"):
        assert figure(scraped, "loopplan_outbox_pending", outbox=outbox) == 1
        assert figure(scraped, "loopplan_outbox_lag_seconds", outbox=outbox) > 0
    assert "No worker has started the run yet" in signed_in(team.admin).read(f"/runs/{run}")
