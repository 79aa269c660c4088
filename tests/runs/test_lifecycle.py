"""Publishing, starting, reading, cancelling and rerunning."""

import json
from concurrent.futures import ThreadPoolExecutor

import worker
from loopplan.language.steps.registry import EFFECT_TYPES
from loopplan.model import messages
from tests.support.deployment import User, eventually, ok, refusal
from tests.support.plans import TEXT, review
from tests.support.temporal import event_types, temporal


def test_the_same_content_is_the_same_version_and_a_run_keeps_its_own(team):
    first = team.publish(review())
    run = team.start()
    reordered = json.dumps(review(), sort_keys=True, indent=4)
    assert ok(team.admin.put("/api/plans/p", content=f"# a comment\n{reordered}"))["digest"] == first["digest"]
    assert team.publish(review("PT1H"))["version"] == 2
    team.approve(run)
    team.work(run)
    assert (team.ended(run)["version"], team.read(team.start())["version"]) == (1, 2)
    assert team.publish(review())["version"] == 1
    assert team.read(team.start())["version"] == 1
    assert [v["version"] for v in team.all_of("/api/plans/p/versions")] == [2, 1]


def test_a_bad_plan_gets_located_diagnostics(team):
    source = "apiVersion: loop.plan/v1\nkind: PlanVersion\ngrahp: {}\n"
    found = ok(team.ana.post("/api/plans/validate", content=source))["diagnostics"]
    assert [(d["code"], d["line"]) for d in found] == [("field.missing", 1), ("field.unknown", 3)]
    response = team.admin.put("/api/plans/p", content=source)
    assert (refusal(response), response.json()["details"]) == ((422, "plan.invalid"), found)
    assert refusal(team.admin.put("/api/plans/p", json=review(name="q"))) == (422, "plan.name_mismatch")
    assert refusal(team.ana.put("/api/plans/p", json=review())) == (403, "forbidden")


def test_bad_input_is_refused_before_anything_starts(team):
    team.publish(review(input={"order": TEXT}))

    def start(**body):
        return refusal(team.ana.post("/api/runs", json={"plan": "p", **body}))

    assert start() == start(input={"order": 7}) == start(input={"order": "7", "x": 1}) == (422, "run.input_invalid")
    assert start(input={"order": "x" * 2**20}) == (413, "limit.value_size")
    assert start(plan="other") == start(version=9) == (404, "not_found")
    assert team.all_of("/api/runs") == []


def test_only_those_in_startable_by_start_a_plan(team):
    team.publish(review(startableBy=["bot"]))
    assert refusal(team.admin.post("/api/runs", json={"plan": "p"})) == (403, "forbidden")
    assert team.read(team.start(by=team.bot))["startedBy"] == {"type": "agent", "id": "bot"}


def test_an_idempotency_key_gives_the_same_run_for_good(team):
    team.publish(review())

    def start(**more):
        return team.ana.post("/api/runs", json={"plan": "p", "key": "b", **more}, headers={"Idempotency-Key": "once"})

    with ThreadPoolExecutor(10) as pool:
        [run] = set(pool.map(lambda _: ok(start())["runId"], range(10)))
    ok(team.ana.post(f"/api/runs/{run}/cancel"))
    team.publish(review(input={"new": TEXT}))
    assert ok(start()) == {"runId": run, "status": "cancelled"}
    assert refusal(start(key="c")) == (409, "idempotency.conflict")


def test_a_business_key_is_held_while_running_and_after_success(team):
    team.publish(review())

    def start(_=None):
        return team.admin.post("/api/runs", json={"plan": "p", "key": "refund:order-7"})

    with ThreadPoolExecutor(10) as pool:
        [first] = [response.json()["runId"] for response in pool.map(start, range(10)) if response.is_success]
    assert start().json()["details"] == {"runId": first}
    ok(team.admin.post(f"/api/runs/{first}/cancel"))
    second = ok(start())["runId"]
    team.approve(second)
    team.work(second)
    team.ended(second)
    assert refusal(start()) == refusal(team.admin.post(f"/api/runs/{first}/rerun")) == (409, "run.duplicate")


def test_a_rerun_keeps_input_key_and_starter_and_needs_force_once_work_was_handed_out(team):
    run = team.start(review(input={"order": TEXT}), by=team.ana, input={"order": "7"}, key="k")
    assert refusal(team.admin.post(f"/api/runs/{run}/rerun")) == (409, "run.not_rerunnable")
    ok(team.ana.post(f"/api/runs/{run}/cancel"))
    again = team.read(ok(team.admin.post(f"/api/runs/{run}/rerun"))["runId"])
    assert (again["input"], again["key"], again["startedBy"]["id"], again["rerunOf"]) == (
        {"order": "7"},
        "k",
        "ana",
        run,
    )
    run = again["runId"]
    team.approve(run)
    team.item(team.bot, run)
    ok(team.ana.post(f"/api/runs/{run}/cancel"))
    assert refusal(team.ana.post(f"/api/runs/{run}/rerun")) == (409, "run.force_required")
    team.item(team.ana, ok(team.ana.post(f"/api/runs/{run}/rerun", json={"force": True}))["runId"])


def test_cancelling_is_for_the_starter_or_an_admin_and_reaches_the_workflow(team, services):
    run = team.start(review())
    team.item(team.ana, run)
    assert refusal(team.ana.post(f"/api/runs/{run}/cancel")) == (403, "forbidden")
    assert ok(team.admin.post(f"/api/runs/{run}/cancel"))["status"] == "cancelled"
    assert refusal(team.admin.post(f"/api/runs/{run}/cancel")) == (409, "run.finished")
    eventually(lambda: event_types(services, run)[-1] == "WORKFLOW_EXECUTION_CANCELED")
    assert [(e["type"], e["actor"]) for e in team.events(run)[-2:]] == [
        ("step.fenced", None),
        ("run.cancelled", {"type": "member", "id": "admin"}),
    ]


def test_a_run_that_is_cancelled_or_terminated_in_temporal_shows_as_cancelled(team, services):
    cancelled, terminated, answered = team.start(review()), team.start(), team.start()
    for run, verb in ((cancelled, "cancel"), (terminated, "terminate"), (answered, "terminate")):
        team.item(team.ana, run)
        temporal(services, "workflow", verb, "-w", run)
    assert refusal(team.decide(answered)) == (410, "step.fenced")
    assert [team.ended(run)["status"] for run in (cancelled, terminated, answered)] == ["cancelled"] * 3
    assert ok(team.ana.get("/api/inbox"))["items"] == []


def test_lists_filter_and_each_role_sees_what_it_should(team, deployment):
    mine, theirs = team.start(review(), by=team.bot), team.start(review(), name="q", key="k")
    team.approve(mine)
    team.item(team.bot, mine)
    team.item(team.ana, theirs)

    def listed(by=None, **query):
        return [run["runId"] for run in team.all_of("/api/runs", by, **query)]

    assert listed() == listed(status="running") == [theirs, mine]
    assert listed(plan="q") == listed(key="k") == listed(waitingOn="ana") == [theirs]
    assert listed(team.bot) == listed(waitingOn="bot") == [mine]
    assert refusal(team.bot.get(f"/api/runs/{theirs}")) == (404, "not_found")
    stranger = team.admin.agent("stranger")
    for path, status in (("/api/scopes/ops", 403), ("/api/scopes/ops/messages", 404)):
        assert (team.bot.get(path).status_code, stranger.get(path).status_code) == (200, status)
    assert refusal(team.admin.member("visitor", role="guest").get(f"/api/runs/{mine}")) == (404, "not_found")
    assert refusal(deployment.new_tenant().get(f"/api/runs/{mine}/events")) == (404, "not_found")


def test_events_stream_until_the_end_and_resume_by_last_event_id(team):
    run = team.start(review())
    team.item(team.ana, run)
    headers = {"Accept": "text/event-stream", "Last-Event-ID": "1"}
    with team.admin.stream("GET", f"/api/runs/{run}/events", headers=headers) as response:
        team.approve(run)
        team.work(run)
        streamed = [json.loads(line[5:]) for line in response.iter_lines() if line.startswith("data:")]
    assert streamed == team.events(run)[1:]
    assert streamed[-1]["type"] == "run.succeeded"
    reconnected = team.admin.get(
        f"/api/runs/{run}/events", headers=headers | {"Last-Event-ID": str(streamed[-1]["seq"])}
    )
    assert (reconnected.status_code, reconnected.content) == (204, b"")


def test_a_stream_of_events_ends_with_its_key(team):
    run, admin = team.start(review()), team.admin
    team.item(team.ana, run)
    key = ok(admin.post("/api/keys", json={"actor": {"type": "member", "id": "admin"}}))
    headers = {"Accept": "text/event-stream", "Last-Event-ID": str(len(team.events(run)))}
    with User(admin.url, key["key"]).stream("GET", f"/api/runs/{run}/events", headers=headers) as stream:
        ok(admin.delete(f"/api/keys/{key['id']}"))
        ok(admin.post(f"/api/runs/{run}/cancel"))
        assert (stream.status_code, [line for line in stream.iter_lines() if "data" in line]) == (200, [])


async def test_the_worker_registers_every_activity_that_a_run_calls_by_name(deployment, monkeypatch):
    for name, value in deployment.env.items():
        monkeypatch.setenv(name, value)
    async with worker.connect(worker.Settings.load(), wait_for_temporal=True) as platform:
        offered = {activity.__temporal_activity_definition.name for activity in worker.start_activities(platform)}
    assert offered >= {messages.COMMIT, messages.RECORD_IGNORED_SIGNALS, messages.CLOSE_RUN, messages.SIGNAL_TIMES}
    assert offered >= {"deliver", "nudge", "ask_a2a", "abandon_a2a", *EFFECT_TYPES}
