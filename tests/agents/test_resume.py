"""A resume pays for no model call twice."""

from collections import Counter

import pytest

from tests.approvals.support import Office, steps
from tests.recovery.support import ask
from tests.support.deployment import eventually, ok, refusal
from tests.support.model_server import Reply


def screening(last="Sum up"):
    each = {"id": "each", "forEach": list(range(12)), "do": [{"callModel": {"prompt": "Screen {{ item }}"}}]}
    return steps(ask(), ask("sign", assignee="ben"), each, {"callModel": {"prompt": last}})


def prompts(model):
    return Counter(request["messages"][-1]["content"] for request in model.requests)


@pytest.mark.parametrize("version", [None, 2])
def test_after_two_approvals_and_a_batch_only_the_failed_call_is_made_again(admin, model, version):
    team = Office(admin)
    model.default = lambda body: Reply("Fine", status=400 if body["messages"][-1]["content"] == "Screen 7" else 200)
    run = team.open(screening())
    team.approve(run)
    ok(team.decide(run, team.item(team.ben, run)["stepId"], by=team.ben))
    assert team.ended(run)["status"] == "failed"
    model.default = Reply("Fine")
    team.publish(screening("Sum up briefly"))
    assert ok(admin.post(f"/api/runs/{run}/resume", json={"version": version}))["redone"] == ["each.7.callModel_1"]
    team.output(run)
    last = "Sum up briefly" if version else "Sum up"
    assert prompts(model) == {f"Screen {n}": 1 + (n == 7) for n in range(12)} | {last: 1}
    assert len(team.of_type(run, "answer.applied")) == 2


def test_a_call_that_was_cut_off_may_have_been_billed_and_needs_force(admin, model, hold):
    team = Office(admin)
    model.script(Reply("Late", hold=hold))
    run = team.start(steps({"callModel": {"prompt": "Think"}}))
    eventually(lambda: model.requests)
    ok(admin.post(f"/api/runs/{run}/cancel"))
    assert refusal(admin.post(f"/api/runs/{run}/resume")) == (409, "run.force_required")
    ok(admin.post(f"/api/runs/{run}/resume", json={"force": True}))
    team.output(run)
    assert prompts(model) == {"Think": 2}
