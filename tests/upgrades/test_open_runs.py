"""Work that the code of release 0.1.0 began is finished by this code. The old code comes from the git history."""

import json
import time

from tests.support.deployment import User, eventually, loopplan, ok
from tests.support.plans import LIST, TEXT, Team, approval, edge, expr, message, node, plan, race, review, takes
from tests.support.releases import FIRST_RELEASE, extract
from tests.support.temporal import send_signal


def with_expressions():
    """Release 0.1.0 fails the first test, over its limit of items, and writes the number with an exponent."""
    cases = [{"port": "yes", "when": "plan.input.items.all(x, x >= 0)"}]
    nodes = [node("pick", "condition", {"cases": cases}), approval("approve"), takes(message("tell"), text=TEXT)]
    edges = ["pick.yes > failure", "pick.default > failure", "pick.failed > approve", "approve.rejected > failure"]
    edges += [edge("approve.approved > tell", text=expr("string(1234567.89)"))]
    return plan(
        nodes,
        [*edges, edge("tell.completed > done", text=expr("input.text"))],
        input={"items": LIST},
        output={"text": TEXT},
    )


def test_runs_that_the_first_release_left_open_finish(deploy, services, tmp_path):
    extract(FIRST_RELEASE, tmp_path / "old")
    # The installed `loopplan` script imports today's entry point, which that release had in another place.
    (tmp_path / "old/loopplan/cli").mkdir()
    (tmp_path / "old/loopplan/cli/main.py").write_text("from cli.main import main\n")
    deployment, old = deploy(), {"PYTHONPATH": str(tmp_path / "old")}
    worker, api = deployment.start_worker(old), deployment.start_api(deployment.port, old)
    key = loopplan("tenant", "create", "acme", "--json", env=deployment.env | old).stdout
    team = Team(User(deployment.url, json.loads(key)["key"]))
    assert "/api/plans/{name}/retire" not in ok(team.admin.get("/openapi.json"))["paths"]

    at_approval, at_callback = team.start(review("PT1S"), "review"), team.start(name="review")
    team.approve(at_callback)
    team.item(team.bot, at_callback)
    parent = team.start(plan([node("call", "call_plan", {"plan": "review"})], ["call.completed > done"]), "parent")
    child = eventually(lambda: team.read(parent)["waiting"])[0]["assignee"]
    computed = team.start(with_expressions(), "computed", input={"items": [1] * 10_000})
    in_time, late = team.start(race("PT6S"), "race"), team.start(name="race")
    tokens = {run: team.item(team.ana, run)["token"] for run in (at_approval, child, computed, in_time, late)}
    deadline = time.monotonic() + 6
    worker.stop()
    approve = {"stepId": "approve", "decision": "approved"}
    send_signal(services, in_time, "decide", approve | {"token": tokens[in_time]})
    api.stop()
    time.sleep(max(deadline - time.monotonic(), 0))
    send_signal(services, late, "decide", approve | {"token": tokens[late], "sentAt": "2020-01-01T00:00:00Z"})

    deployment.start()
    assert team.publish(review("PT1S"), "review")["version"] == 1
    for run in (at_approval, child, computed):
        team.approve(run)
    for run in (at_approval, at_callback, child):
        team.work(run)
    assert [team.ended(run)["status"] for run in (at_approval, at_callback, child, parent)] == ["succeeded"] * 4
    assert team.ended(computed)["output"] == {"text": "1.23456789e+06"}
    assert [team.ended(run)["output"]["winner"] for run in (in_time, late)] == ["person", "clock"]
