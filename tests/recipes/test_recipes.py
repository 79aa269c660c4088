"""The recipes in the manual work as they are printed."""

import re
from pathlib import Path

import httpx
import pytest
from starlette.responses import JSONResponse

from tests.support.deployment import eventually, loopplan, ok
from tests.support.outside import Receiver, serving
from tests.support.plans import Team

PAGE = (Path(__file__).parents[2] / "docs/recipes.md").read_text("utf-8")
RECIPES = dict(re.findall(r"^```yaml\n# (\S+)\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL))
SECRET = "a-secret-that-only-these-tests-use"


@pytest.fixture
def team(admin):
    return Team(admin)


@pytest.fixture
def receiver():
    with serving((one := Receiver()).app):
        yield one


@pytest.fixture
def apply(admin, receiver, tmp_path, monkeypatch):
    """Publishes a recipe, with the receiver in place of the help desk."""

    def publish(name):
        for variable in re.findall(r"\$\{(\w+)\}", RECIPES[name]):
            monkeypatch.setenv(variable, SECRET)
        (tmp_path / name).write_text(RECIPES[name].replace("https://helpdesk.example.com", receiver.url))
        done = admin.cli("apply", tmp_path / name)
        assert done.returncode == 0, done.stdout + done.stderr

    return publish


def deliver(admin, hook, body):
    url = f"{admin.url}/hooks/{ok(admin.get('/api/me'))['tenant']}/{hook}"
    return ok(httpx.post(url, json=body, headers={"Authorization": f"Bearer {SECRET}"}, trust_env=False))


def test_every_recipe_passes_its_own_test(tmp_path):
    assert len(RECIPES) == PAGE.count("\n## ") == PAGE.count("\nkind: PlanTest")
    for name, text in RECIPES.items():
        (tmp_path / name).write_text(text)
    done = loopplan("test", tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_ticket_is_opened_under_one_key_despite_a_server_error(team, apply, receiver):
    receiver.scripts["tickets"].extend([500, JSONResponse({"number": 17, "queue": "office"})])
    apply("open-ticket.yaml")
    run = team.start(name="open-ticket", input={"title": "Jammed"})
    assert team.ended(run)["output"] == {"number": 17}
    first, second = receiver.received["tickets"]
    assert second.json == {"title": "Jammed", "tags": ["automated"]}
    assert second.headers["authorization"] == f"Bearer {SECRET}"
    assert second.headers["idempotency-key"] == first.headers["idempotency-key"]


def test_a_webhook_starts_a_run_that_tells_a_member(team, apply, receiver):
    ok(team.admin.put("/api/members/ana", json={"channels": [receiver.hook("ana")]}))
    apply("welcome.yaml")
    deliver(team.admin, "signups", {"id": "c-7", "company": "Acme"})
    [notice] = receiver.wait_for("ana")
    assert notice.json["text"] == "Acme has signed up."
    run = team.ended(notice.json["runId"])
    assert (run["status"], run["key"]) == ("succeeded", "welcome:c-7")


def test_only_a_settled_payment_ends_the_wait(team, apply):
    apply("collect-payment.yaml")
    run = team.start(name="collect-payment", input={"invoice": "i-1"})
    eventually(lambda: team.read(run)["waiting"])
    deliver(team.admin, "bank", {"invoice": "i-1", "status": "pending", "amount": 1})
    deliver(team.admin, "bank", {"invoice": "i-1", "status": "settled", "amount": 120.5})
    assert team.ended(run)["output"] == {"paid": 120.5}
