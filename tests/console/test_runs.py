import re

import pytest

from benchmarks import filling
from tests.console.support import expense, node_states, signed_in, text_of, two_branches
from tests.support.deployment import eventually, ok
from tests.support.dialogue import add_classifier
from tests.support.plans import approval, fan_out, node, plan, race, review


def test_the_graph_follows_a_race(team, ana):
    run = team.start(race("P1D"), "竞赛", by=team.ana)
    team.item(team.ana, run)
    assert node_states(ana.get(f"/runs/{run}")) == {"race": "running", "approve": "waiting", "deadline": "waiting"}
    team.approve(run)
    team.ended(run)
    done = dict.fromkeys(("race", "approve", "first", "tell", "done"), "completed")
    assert node_states(ana.get(f"/runs/{run}")) == done | {"deadline": "fenced"}


def test_a_list_of_steps_shows_what_was_skipped_and_where_its_branches_join(team, boss):
    run = team.start(two_branches())
    team.item(team.ana, run)
    page = boss.get(f"/runs/{run}")
    assert node_states(page)["fail_1"] == "skipped" and "Join: 1 of 2" in text_of(page)
    assert "if: run.startedBy == 'ana'" in text_of(page)


def test_a_fan_out_is_counted_and_nothing_stays_open_after_a_cancellation(team, boss):
    run = team.start(fan_out(approval("ask"), 30, "approved"), input={"items": list(range(30))})
    team.approve(run)
    assert re.search("Running · 30 items.* 1 done, 29 waiting", boss.read(f"/runs/{run}"))
    assert node_states(boss.submit(f"/runs/{run}/cancel"))["each"] == "fenced"
    assert re.search("Cancelled.* 1 done, 29 withdrawn", text_of(boss.submit(f"/runs/{run}/cancel")))
    boss.submit(f"/runs/{run}/resume")
    team.item(team.ana, run)
    assert re.search("Running · 30 items.* 1 done, 29 waiting", boss.read(f"/runs/{run}"))


def test_a_failed_run_shows_its_cause_and_its_workflow(team, ana, deployment):
    run = team.start(expense() | {"visibleTo": {"members": ["ana"]}}, input={"note": "a desk", "cents": 1})
    team.item(team.ana, run)
    ok(team.decide(run, decision="rejected", comment="Too dear"))
    page = ana.get(f"/runs/{run}")
    assert "Too dear Cause approve → rejected" in text_of(page)
    assert f"{deployment.services.temporal_ui_url}/namespaces/default/workflows/{run}" in page.text
    assert "Run again" not in text_of(page) and ana.submit(f"/runs/{run}/rerun").status_code == 403


def test_a_rerun_asks_first_if_an_agent_was_given_work(team, boss):
    run = team.start(review())
    team.approve(run)
    boss.submit(f"/runs/{run}/cancel")
    assert "may have been done already" in text_of(boss.submit(f"/runs/{run}/rerun"))
    again = boss.submit(f"/runs/{run}/rerun", force="yes").url.path.removeprefix("/runs/")
    assert team.read(again)["rerunOf"] == run


def test_a_child_run_is_linked_from_its_parent(team, ana):
    team.publish(race("P1D"), "child")
    run = team.start(plan([node("call", "call_plan", {"plan": "child"})], ["call.completed > done"]), by=team.ana)
    [waiting] = eventually(lambda: team.read(run)["waiting"])
    assert ana.get(f"/runs/{run}").text.count(f'href="/runs/{waiting["assignee"]}"') == 2
    assert f'href="/runs/{run}"' in ana.get(f"/runs/{waiting['assignee']}").text


def test_lists_are_filtered_and_a_long_run_is_read_a_part_at_a_time(team, deployment, ana, boss):
    filled = filling.fill(deployment.mongo, team, filling.Size(runs=120, entries=60, long_run_events=15_000))
    assert ana.get("/runs").text.count('class="whole"') == 50
    assert ana.get("/runs?status=failed&plan=review&key=").text.count('class="whole"') == 6
    assert filled.runs["running"] in ana.get("/runs?waitingOn=ana").text
    assert "No run matches" in ana.read("/runs?key=none")
    assert "Release order A-96?" in ana.read("/inbox")
    assert "Next page" in ana.read("/state?prefix=tasks/0/")
    assert "catching up: 10,000 of 15,005" in boss.read(f"/runs/{filled.long_run}")
    caught_up = boss.read(f"/runs/{filled.long_run}?seen=10000")
    assert "catching up" not in caught_up and "add 7,500 done" in caught_up
    assert "again.0.keep completed" in boss.read(f"/runs/{filled.long_run}?through=4")


def test_a_failed_wake_is_listed_and_redriven(team, ana):
    add_classifier(team.admin)
    event = ok(team.ana.put("/api/state/entries/tasks/1/requests/r", json={"value": {"wrong": 1}}))["eventId"]
    eventually(lambda: "classifier Failed" in ana.read("/state/wakes"))
    add_classifier(team.admin, "clerk", {"mode": "intake-only"})
    assert "attempt 2" in text_of(ana.submit(f"/state/events/{event}/redrive"))
    ok(team.ana.put("/api/state/entries/tasks/1/requests/r", json={"value": {"product": "tea"}}))
    eventually(lambda: "clerk product tea" in ana.read("/state/intake"))
    assert "not the current version" in ana.read(f"/state/events/{event}")


@pytest.mark.parametrize("value", [None, "", 0, [], {}, {"items": [[], {"keys": None}]}, list(range(1000)), 10**30])
def test_any_value_can_be_shown(team, ana, value):
    event = ok(team.ana.put("/api/state/entries/任务/1", json={"value": value}))["eventId"]
    assert "/任务/1" in ana.read("/state") and "Value" in ana.read(f"/state/events/{event}")


def test_bad_addresses_and_forms_get_a_page_that_says_why(admin):
    boss = signed_in(admin)
    pages = ["/runs?status=odd", "/runs/x?seen=-1", f"/plans/p?version={2**70}", "/state?prefix=/a//b", "/runs/%00"]
    forms = [boss.submit("/chat", agent="a b"), boss.submit("/chat", agent="a", task="a/b")]
    for response in [*map(boss.get, pages), *forms, boss.post("/chat", content=b"agent=%ff")]:
        assert response.status_code in (404, 422) and 'role="alert"' in response.text, response.url
    assert boss.post("/chat", content=b"x" * (8 * 2**20 + 1)).status_code == 413
    assert boss.get("/static/..%2Fassets.py").status_code == 404


def test_a_start_form_that_was_open_across_a_publish_starts_nothing(team, ana):
    team.publish(race("P1D"))
    hidden = ana.hidden("/plans/p")
    team.publish(review())
    answer = ana.post("/plans/p?version=1", data=hidden | {"key": "order-7"})
    assert (answer.status_code, "a new version was published" in text_of(answer)) == (409, True)
    assert ('value="order-7"' in answer.text, team.all_of("/api/runs")) == (True, [])


def test_an_admin_retires_a_plan(team, ana):
    team.publish(review())
    assert "Retire" not in ana.read("/plans/p")
    console = signed_in(team.admin)
    console.post("/plans/p/retire", data=console.hidden("/plans/p"))
    assert "This plan is retired" in ana.read("/plans/p")
