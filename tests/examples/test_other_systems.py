"""The examples that call other systems and are called by them, against small real servers."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from loopplan.cli.stack.daemon import accepts, free_port
from tests.connections.support import Service, everything_stored, retries
from tests.events.senders import github
from tests.support.deployment import eventually, loopplan, ok
from tests.support.outside import serving
from tests.support.plans import Team

EXAMPLES = Path(__file__).parents[2] / "examples"
SECRETS = {
    "WAREHOUSE_TOKEN": "the-warehouses-token",
    "PAYMENTS_HOOK_SECRET": "whsec_the-payment-providers-secret",
    "HOSTING_TOKEN": "the-hosting-services-token",
    "CI_HOOK_SECRET": "the-build-servers-secret",
}


def apply(admin, example, folder, written_url, url):
    """Publish an example with its connection moved to `url`. Gives the URL of its hook."""
    systems = shutil.copytree(EXAMPLES / example, folder / example) / "systems.yaml"
    text = systems.read_text()
    assert written_url in text
    systems.write_text(text.replace(written_url, url))
    applied = loopplan(
        "apply", systems.parent, env=SECRETS | {"LOOPPLAN_URL": admin.url, "LOOPPLAN_API_KEY": admin.key}
    )
    assert applied.returncode == 0, applied.stdout + applied.stderr
    [hook] = ok(admin.get("/api/hooks"))["items"]
    return hook["url"]


@pytest.fixture
def warehouse():
    command = [sys.executable, EXAMPLES / "paid-order/warehouse.py", str(port := free_port())]
    with subprocess.Popen(command, env=os.environ | SECRETS, stdout=subprocess.PIPE, text=True) as process:
        try:
            eventually(lambda: accepts(port))
            process.url = f"http://127.0.0.1:{port}"
            yield process
        finally:
            process.kill()


def pay(hook, order):
    command = [sys.executable, EXAMPLES / "paid-order/pay.py", hook, order]
    return json.loads(subprocess.run(command, env=os.environ | SECRETS, capture_output=True, check=True).stdout)


def test_a_paid_order_is_shipped_once_despite_429s_and_a_restart_of_the_worker(deploy, warehouse, tmp_path):
    deployment = deploy().start()
    team = Team(deployment.new_tenant())
    hook = apply(team.admin, "paid-order", tmp_path, "http://127.0.0.1:8401", warehouse.url)
    delivered = pay(hook, "A-7")
    run = eventually(lambda: team.all_of("/api/runs"))[0]["runId"]
    eventually(lambda: retries(team, run))
    deployment.worker.stop(signal.SIGKILL)
    assert team.read(run)["status"] == "running"
    assert pay(hook, "A-7") == delivered
    deployment.start_worker()

    assert team.ended(run)["output"] == {"tracking": "parcel-1"}
    assert [found["runId"] for found in team.all_of("/api/runs")] == [run]
    warehouse.kill()
    assert warehouse.stdout.read().splitlines() == ["shipped A-7 as parcel-1"]
    stored = everything_stored(deployment)
    assert [secret for secret in SECRETS.values() if secret in stored] == []


def test_a_deploy_goes_by_its_own_commits_build_whether_that_ends_early_or_late(admin, tmp_path):
    def report(sha, conclusion):
        build = {"name": "CI", "head_sha": sha, "conclusion": conclusion}
        body = json.dumps({"action": "completed", "workflow_run": build}).encode()
        ok(httpx.post(hook, content=body, headers=github(body, secret=SECRETS["CI_HOOK_SECRET"])))

    team, hosting = Team(admin), Service()
    with serving(hosting.app):
        hook = apply(admin, "deploy", tmp_path, "https://hosting.example.com", hosting.url)
        late, broken = (team.start(name="deploy", input={"sha": sha}) for sha in ("late", "broken"))
        eventually(lambda: team.read(late)["waiting"])

        report("early", "success")
        assert team.ended(team.start(name="deploy", input={"sha": "early"}))["status"] == "succeeded"
        report("broken", "failure")
        assert team.ended(broken)["error"]["code"] == "build_failed"
        assert team.read(late)["status"] == "running"
        report("late", "success")
        assert team.ended(late)["status"] == "succeeded"

    assert [json.loads(call.body) for call in hosting.calls] == [{"sha": "early"}, {"sha": "late"}]
    assert {call.headers["authorization"] for call in hosting.calls} == {f"Bearer {SECRETS['HOSTING_TOKEN']}"}


def test_both_plans_pass_their_offline_tests():
    tested = loopplan("test", EXAMPLES / "paid-order", EXAMPLES / "deploy")
    assert tested.returncode == 0, tested.stdout + tested.stderr
