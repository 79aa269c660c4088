"""The operator's pages, by HTTP."""

import re
from datetime import UTC, datetime

import pytest

from loopplan.language.comparison import diff
from loopplan.language.mermaid import flowchart
from tests.approvals.support import steps
from tests.console.support import node_states, signed_in, text_of
from tests.recovery.support import ask, post, undone_by
from tests.support.deployment import eventually, ok
from tests.support.plans import compiled


@pytest.fixture
def boss(team):
    return signed_in(team.admin)


def batch(count):
    items = [{"sku": f"S-{number}", "note": "<img src=x>"} for number in range(count)]
    return {"id": "each", "forEach": items, "do": [post("send", "/item/{{ item.sku }}")]}


def states(visitor, run):
    return node_states(visitor.get(f"/runs/{run}"))


def test_a_batch_shows_true_counts_and_its_failed_items_before_and_after_a_resume(team, boss):
    for sku in ("S-3", "S-17"):
        team.service.script(f"/item/{sku}", 400)
    run = team.failed(steps(batch(20), ask()))
    page = boss.get(f"/runs/{run}")
    assert "send 18 done, 2 failed" in text_of(page) and "Failed · 20 items" in text_of(page)
    assert "each.17.send Failed sku S-17" in text_of(page) and "<img src=x" not in page.text
    assert re.findall(r"S-\d+ ", boss.read(f"/runs/{run}/steps?nodeId=each&status=failed")) == ["S-3 ", "S-17 "]
    step = boss.read(f"/runs/{run}/steps/each.3.send")
    assert re.search("note <img src=x> .* path /item/S-3 .* Attempt 1 Failed http.status", step)

    sam = signed_in(team.sam)
    assert re.search("Kept 18 .* Done anew 2 each.3.send each.17.send", sam.read(f"/runs/{run}/resume"))
    assert sam.submit(f"/runs/{run}/resume").url.path == f"/runs/{run}"
    team.item(team.ana, run)
    page = boss.read(f"/runs/{run}")
    assert "send 20 done" in page and "Completed · 20 items" in page and "Run resumed · sam" in page
    assert states(boss, run) == {"each": "completed", "send": "completed", "approve": "waiting"}


def test_a_loop_that_failed_once_and_then_succeeded_has_not_failed(team, boss):
    team.service.script("/try", 400)
    body = [post("attempt", "/try", on={"failed": [{"continue": True}]})]
    again = {"id": "again", "repeat": body, "until": "index == 1", "max": 3}
    team.output(run := team.start(steps({"id": "each", "forEach": [1, 2], "do": [again]})))
    assert states(boss, run)["attempt"] == "completed" and "3 done, 1 failed" in boss.read(f"/runs/{run}")


def test_the_graph_forgets_a_failure_that_a_mended_version_does_not_have(team, boss):
    def written(test):
        return steps(post("pay"), {"id": "stop", "if": test, "fail": "too_much"}, ask())

    run = team.failed(written("true"))
    assert states(boss, run)["stop"] == "failed"
    team.publish(written("false"))
    assert "Changed stop" in boss.read("/plans/p/compare") and '− "if": "true"' in boss.read("/plans/p/compare")
    boss.submit(f"/runs/{run}/resume?version=2")
    team.item(team.ana, run)
    assert states(boss, run) == {"pay": "completed", "stop": "skipped", "approve": "waiting"}


def test_force_names_its_steps_and_is_for_admins(team, boss):
    team.service.script("/ship", 400)
    run = team.failed(steps(post("pay"), post("ship")))
    team.publish(steps(post("pay", "/pay2"), post("ship")))
    assert "Ask an admin" in signed_in(team.sam).read(f"/runs/{run}/resume")
    address = f"/runs/{run}/resume?version=2"
    assert re.search("This needs force .* behind. pay Kept 0", boss.read(address))
    assert boss.submit(address).status_code == 409 and team.read(run)["status"] == "failed"
    boss.submit(address, force="yes")
    team.output(run)
    assert team.called() == ["/pay", "/ship", "/pay2", "/ship"]


def test_force_is_offered_if_the_need_showed_only_after_the_run_had_gone_on(team, boss):
    def written(path):
        return steps(post("reserve", **undone_by("/release")), post("pay", path), post("ship"))

    team.service.script("/ship", 400)
    run = team.failed(written("/pay"))
    team.publish(written("/pay2"))
    boss.submit(f"/runs/{run}/resume?version=2")
    assert team.ended(run)["error"]["code"] == "run.force_required"
    assert re.search("pay.* Force it", boss.read(f"/runs/{run}/resume"))
    assert "undo_reserve" not in boss.read(f"/runs/{run}/rerun")
    boss.submit(f"/runs/{run}/resume", force="yes")
    team.output(run)
    assert states(boss, run) == dict.fromkeys(("reserve", "pay", "ship"), "completed")


def test_a_rejected_run_is_offered_a_rerun_which_says_what_it_repeats(team, boss):
    run = team.open(steps(post("pay"), ask()))
    ok(team.decide(run, decision="rejected"))
    team.ended(run)
    assert re.search("cannot be resumed .* is an answer .* Run again…", boss.read(f"/runs/{run}/resume"))
    team.publish(steps(post("pay"), ask(summary="Now?")))
    assert re.search("on version 2, .* repeat pay .* approve .* done already", boss.read(f"/runs/{run}/rerun"))
    again = boss.submit(f"/runs/{run}/rerun?version=1", force="yes").url.path.removeprefix("/runs/")
    assert team.read(again)["version"] == 1
    refused = boss.read(f"/runs/{run}/resume")
    assert "has been rerun" in refused and "Run again…" not in refused


def chosen_on(visitor, address):
    return dict.fromkeys(re.findall(r'name="(run:[^"]+)"[^>]* checked', visitor.get(address).text), "yes")


def test_the_runs_that_failed_since_a_time_are_resumed_together(team, boss, deployment):
    team.service.script("/ship", 400, 400, 400)
    early, *later = (team.failed(steps(post("ship"))) for _ in range(3))
    deployment.mongo["runs"].update_one({"_id": early}, {"$set": {"endedAt": datetime(2020, 1, 1, 12, tzinfo=UTC)}})
    in_china = "/plans/p/resume?version=&failed:zone=Asia/Shanghai&failed.since=2020-01-01T"
    assert [len(chosen_on(boss, in_china + time)) for time in ("19:59", "20:01")] == [3, 2]
    chosen = chosen_on(boss, "/plans/p/resume")
    assert chosen.keys() == {f"run:{run}" for run in later}
    assert "Resumed: 2 of 3" in text_of(boss.submit("/plans/p/resume", **chosen, **{"run:none": "yes"}))
    assert [team.ended(run)["status"] for run in (early, *later)] == ["failed", "succeeded", "succeeded"]
    assert boss.submit("/plans/p/resume", **{f"run:{n}": "yes" for n in range(51)}).status_code == 422
    assert 'aria-invalid="true"' in boss.get("/plans/p/resume?failed.since=soon").text


def test_running_runs_are_migrated_together_and_their_pages_outlive_a_removed_step(team, boss):
    child = {"id": "child", "callPlan": {"plan": "c"}}
    team.publish(steps(ask("inner", "Ship it?", assignee="ben")), "c")
    runs = [team.open(steps({"parallel": {"a": [ask()], "b": [ask("old"), child]}})) for _ in range(2)]
    ok(team.decide(runs[0], "old"))
    eventually(lambda: "Child run Waiting for ben · Ship it?" in boss.read(f"/runs/{runs[0]}"))
    team.publish(steps({"parallel": {"a": [ask()], "b": [ask("new")]}}))
    assert "Kept 1 approve Done anew 1 new" in boss.read(f"/runs/{runs[1]}/migrate")
    assert "Migrated: 2 of 2" in text_of(boss.submit("/plans/p/migrate", **chosen_on(boss, "/plans/p/migrate")))
    assert "There are no such runs" in boss.read("/plans/p/migrate")
    for run in runs:
        eventually(lambda: states(boss, run) == {"parallel_1": "running", "approve": "waiting", "new": "waiting"})  # noqa: B023
        assert "Run migrated" in boss.read(f"/runs/{run}") and "May we?" in boss.read(f"/inbox/{run}/old")
        assert "May we?" in boss.read(f"/runs/{run}/steps?nodeId=old")


def test_an_undo_is_a_dotted_edge_in_the_flowchart():
    assert '-.->|"undo"|' in flowchart(compiled(steps(post("pay", **undone_by("/refund")))).plan)


@pytest.mark.parametrize("length", [20, 20_000])
def test_a_diff_of_any_size_has_the_changed_lines(length):
    old = [f"line {number}" for number in range(length)]
    lines = diff("\n".join(old), "\n".join(["first", *old[1:-1], "last"]))
    added = [line.text for line in lines if line.kind == "added"]
    assert (added[0], added[-1], len(added)) == ("first", "last", 2 if length == 20 else length)
