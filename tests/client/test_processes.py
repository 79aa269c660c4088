"""Workers as processes, which are signalled and killed."""

import os
import re
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from loopplan.cli.stack.daemon import Daemon
from tests.client.plans import many_steps, start_many
from tests.support.deployment import eventually, ok


@pytest.fixture
def start_worker(team, tmp_path, request):
    def start(name, concurrency, **more):
        daemon = Daemon(name, tmp_path)
        env = {"LOOPPLAN_URL": team.bot.url, "LOOPPLAN_API_KEY": team.bot.key, "FOLDER": tmp_path, "NAME": name}
        env |= {"CONCURRENCY": concurrency, **more}
        daemon.start([sys.executable, Path(__file__).with_name("ledger_worker.py")], {k: str(env[k]) for k in env})
        request.addfinalizer(lambda: daemon.stop(signal.SIGKILL))
        return daemon

    return start


def ledger(folder, name="*"):
    return [line.split() for file in folder.glob(f"{name}.ledger") for line in file.read_text().splitlines()]


def test_three_workers_finish_a_thousand_steps_though_one_is_killed(team, start_worker, tmp_path):
    victim = start_worker("victim", 10, HOLD_AFTER=20)
    run = team.start(many_steps(200), input={"items": list(range(1000))})
    eventually(lambda: ledger(tmp_path, "victim"))
    start_worker("second", 20), start_worker("third", 20)
    eventually(lambda: len(ledger(tmp_path, "victim")) == 30, 60)
    victim.stop(signal.SIGKILL)

    assert team.ended(run, minutes=3)["output"] == {"count": 1000}
    results = Counter(e["stepId"] for e in team.events(run) if (e["nodeId"], e["port"]) == ("ask", "completed"))
    assert len(results) == 1000 and set(results.values()) == {1}
    interrupted = {step for step, _, how in ledger(tmp_path, "victim") if how == "held"}
    second, third = ({step for step, *_ in ledger(tmp_path, name)} for name in ("second", "third"))
    assert second and third and len(interrupted) == 10 and interrupted <= second | third
    keys = {(step, key) for step, key, _ in ledger(tmp_path)}
    assert len(keys) == len({key for _, key in keys}) == 1000


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=lambda number: number.name)
def test_a_signal_makes_a_worker_finish_what_it_has_and_claim_no_more(team, start_worker, tmp_path, number):
    worker = start_worker("only", 2, HOLD_AFTER=0)
    start_many(team, 3)
    eventually(lambda: len(ledger(tmp_path)) == 2)
    worker.send(number)
    (tmp_path / "release").touch()
    assert worker.process.wait(30) == 0
    assert len(ledger(tmp_path)) == 2
    assert len(ok(team.bot.get("/api/inbox"))["items"]) == len(ok(team.bot.post("/api/inbox/claim"))["items"]) == 1


def test_a_second_ctrl_c_does_not_wait_for_the_tasks(team, start_worker, tmp_path):
    worker = start_worker("only", 1, HOLD_AFTER=0)
    start_many(team, 1)
    eventually(lambda: ledger(tmp_path))
    eventually(lambda: worker.send(signal.SIGINT) or not worker.running, every=0.3)
    assert worker.process.returncode != 0


def test_the_manuals_example_prints_what_it_says(admin, tmp_path, request):
    page = (Path(__file__).parents[2] / "docs/client.md").read_text()
    for name, source in re.findall(r"^```\w+\n# (\w+\.\w+)\n(.*?)^```", page, re.MULTILINE | re.DOTALL):
        (tmp_path / name).write_text(source)
    assert admin.cli("apply", tmp_path / "order.yaml").returncode == 0
    key = ok(admin.post("/api/keys", json={"actor": {"type": "agent", "id": "billing"}}))["key"]
    worker = Daemon("billing", tmp_path)
    worker.start([sys.executable, tmp_path / "billing.py"], {"LOOPPLAN_URL": admin.url, "LOOPPLAN_API_KEY": key})
    request.addfinalizer(lambda: worker.stop(signal.SIGKILL))
    env = os.environ | {"LOOPPLAN_URL": admin.url, "LOOPPLAN_API_KEY": admin.key}
    printed = subprocess.check_output([sys.executable, tmp_path / "buy.py"], env=env, text=True, timeout=90)
    assert printed.startswith("succeeded") and f"`{printed.strip()}`" in page
