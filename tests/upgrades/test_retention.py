"""Retention, on the newest recording, which has something of every kind."""

from datetime import timedelta

import pytest

from loopplan.base import clock
from loopplan.store.retention import RetentionSettings, sweep
from loopplan.store.schema import open_database
from tests.state.support import put
from tests.support.deployment import eventually, ok, refusal, run_async
from tests.upgrades import recording

OF_RUNS = ("runs", "steps", "messages", "run_events", "blobs")
OF_EVENTS = ("state_events", "wakes", "dialogue_sessions")
TIMES = {"runs": "endedAt", "state_events": "at", "wakes": "endedAt", "dialogue_sessions": "expiresAt"}


@pytest.fixture(scope="module")
def recorded():
    return recording.load(recording.paths()[-1])


@pytest.fixture(scope="module")
def deployment(recorded, services, tmp_path_factory):
    with recording.served(recorded, services, tmp_path_factory.mktemp("retention")) as deployment:
        yield deployment


@pytest.fixture
def db(recorded, deployment):
    """All that has ended did so ten days ago."""
    recording.restore(recorded, deployment.mongo)
    for collection, field in TIMES.items():
        deployment.mongo[collection].update_many({field: {"$ne": None}}, {"$set": {field: days_ago(10)}})
    return deployment.mongo


def days_ago(days):
    return clock.now() - timedelta(days=days)


def swept(deployment, **settings):
    async def twice():
        async with open_database(deployment.env["LOOPPLAN_MONGO_URI"]) as db:
            for _ in range(2):
                await sweep(db, RetentionSettings(**settings))

    run_async(twice())


def counts(db, names):
    return {name: db[name].count_documents({}) for name in names}


@pytest.mark.parametrize("settings", [{}, {"run_retention_days": 11, "event_retention_days": 11}])
def test_nothing_goes_by_default_or_before_its_time(deployment, db, settings):
    before = counts(db, (*OF_RUNS, *OF_EVENTS, "agent_runs"))
    swept(deployment, **settings)
    assert counts(db, before) == before and all(before.values())


def test_a_finished_run_goes_with_all_that_is_its_own_and_open_runs_stay_whole(deployment, db, team):
    running = [run["runId"] for run in team.all_of("/api/runs", status="running")]
    before, of_events = [(team.read(run), team.events(run)) for run in running], counts(db, OF_EVENTS)
    finished = db.runs.distinct("_id", {"status": {"$ne": "running"}})
    swept(deployment, run_retention_days=9)

    assert [run["runId"] for run in team.all_of("/api/runs")] == running
    assert [(team.read(run), team.events(run)) for run in running] == before
    assert {refusal(team.admin.get(f"/api/runs/{run}")) for run in finished} == {(404, "not_found")}
    assert counts(db, OF_EVENTS) == of_events
    assert db.agent_runs.count_documents({"_id": {"$regex": "/step:"}}) == 0 < db.agent_runs.count_documents({})
    # In any collection, so that one which is added later is not forgotten. A run's writes are the state layer's.
    left = recording.contents(db, {"runs", "wakes", "state_events", "state_entries", "notices"})
    assert [name for name, found in left.items() if any(run in repr(found) for run in finished)] == []
    stubs = list(db.runs.find({"_id": {"$in": finished}}))
    assert 0 < len(stubs) < len(finished) and "order-7" not in repr(stubs) and "fine" not in repr(stubs)


def test_business_keys_and_idempotency_keys_outlive_their_runs(deployment, db, team):
    [run] = team.all_of("/api/runs", key="order-7")
    swept(deployment, run_retention_days=9)
    body, again = {"plan": "review", "key": "order-7"}, {"Idempotency-Key": "k"}
    assert ok(team.admin.post("/api/runs", json=body, headers=again)) == {"runId": run["runId"], "status": "succeeded"}
    assert refusal(team.admin.post("/api/runs", json={"plan": "child"}, headers=again)) == (409, "idempotency.conflict")
    assert refusal(team.admin.post("/api/runs", json=body)) == (409, "run.duplicate")
    assert team.decide(run["runId"]).status_code == 404


@pytest.mark.parametrize(("plan", "change"), [("parent", {"endedAt": days_ago(1)}), ("review", {"due": days_ago(1)})])
def test_a_child_and_its_parent_go_together_once_both_are_done_with(deployment, db, team, plan, change):
    parent = db.runs.find_one({"plan": "parent"})["_id"]
    family = {"$or": [{"_id": parent}, {"lineage": parent}]}
    db.runs.update_one(family | {"plan": plan}, {"$set": change})
    swept(deployment, run_retention_days=9)
    assert [team.read(run)["status"] for run in db.runs.distinct("_id", family)] == ["cancelled", "cancelled"]


@pytest.mark.parametrize("by", ["an agent", "a request"])
def test_a_redrive_still_needs_force_after_the_run_that_handed_out_work_has_gone(deployment, db, team, by):
    [failed], parent = team.all_of("/api/state/wakes"), db.runs.find_one({"plan": "parent"})["_id"]
    db.wakes.update_one({"eventId": failed["eventId"]}, {"$set": {"runId": parent}})
    db.runs.update_one({"_id": parent}, {"$set": {"startKey": "the wake's"}})
    child = db.runs.find_one_and_update({"lineage": parent}, {"$set": {"handedOut": by == "an agent"}})["_id"]
    db.attempts.insert_one({"_id": f"{child} post", "job": {"runId": child}, "acts": by == "a request"})
    swept(deployment, run_retention_days=9)
    assert refusal(team.admin.post(f"/api/state/events/{failed['eventId']}/redrive")) == (409, "run.force_required")


def test_old_events_go_with_their_wakes_but_entries_and_open_wakes_stay(recorded, deployment, db, team):
    entries, of_runs = team.all_of("/api/state/entries"), counts(db, OF_RUNS)
    last = team.all_of("/api/state/events", namespace="/tasks/1")[-1]["seq"]
    swept(deployment, event_retention_days=9)
    assert db.state_events.distinct("_id") == db.wakes.distinct("eventId") == [recorded["owed"]["write"]["eventId"]]
    assert (team.all_of("/api/state/entries"), counts(db, OF_RUNS)) == (entries, of_runs)
    assert db.agent_runs.count_documents({"_id": {"$regex": "/wake:"}}) == 0 < db.agent_runs.count_documents({})
    assert db.dialogue_sessions.count_documents({}) == 0
    written = ok(put(team.admin, "/tasks/1/requests/a", idempotencyKey="k", dispatch="async"))
    assert (written["version"], written["seq"]) == (2, last + 1)


def test_a_wake_that_ended_lately_keeps_its_request_and_its_result(deployment, db, team):
    session = db.dialogue_sessions.find_one()
    db.wakes.update_one({"eventId": session["submission"]["eventId"]}, {"$set": {"endedAt": days_ago(1)}})
    swept(deployment, event_retention_days=9)
    result = ok(team.admin.get(f"/api/gateway/dialogue/sessions/{session['_id']}/result"))
    assert result["output"]["data"] == {"code": "8518.30"}


def test_an_intake_request_stays_with_its_session_until_it_is_handled(deployment, db, team):
    event = db.dialogue_sessions.find_one()["submission"]["eventId"]
    db.wakes.update_one({"eventId": event}, {"$set": {"mode": "intake-only"}})
    swept(deployment, event_retention_days=9)
    assert [request["eventId"] for request in team.all_of("/api/state/intake")] == [event]
    assert len(team.all_of("/api/gateway/dialogue/requests")) == 1
    ok(team.ana.post(f"/api/state/events/{event}/handle"))
    db.wakes.update_one({"eventId": event}, {"$set": {"endedAt": days_ago(10)}})
    swept(deployment, event_retention_days=9)
    assert (db.state_events.find_one(event), db.dialogue_sessions.find_one()) == (None, None)


def test_a_session_stays_while_any_of_its_requests_does(recorded, deployment, db, team):
    session = db.dialogue_sessions.find_one()
    earlier = session["submission"] | {"requestId": "earlier", "eventId": recorded["owed"]["write"]["eventId"]}
    db.dialogue_sessions.update_one({}, {"$set": {"submissions": [earlier, session["submission"]]}})
    swept(deployment, event_retention_days=9)
    assert [one["submission"] for one in team.all_of("/api/gateway/dialogue/requests")] == [earlier]


def test_a_worker_sweeps_when_the_settings_say_so(deployment, db, team):
    # Other tests start the recording's owed work on this same Temporal, where each workflow id can be used only once.
    db.runs.delete_many({"due": {"$exists": True}})
    db.wakes.delete_many({"status": "pending"})
    [failed] = team.all_of("/api/state/wakes")
    deployment.start_worker({"LOOPPLAN_RUN_RETENTION_DAYS": "9", "LOOPPLAN_EVENT_RETENTION_DAYS": "9"})
    eventually(lambda: not team.all_of("/api/runs", plan="tasks"))
    eventually(lambda: team.admin.get(f"/api/state/events/{failed['eventId']}").status_code == 404)
