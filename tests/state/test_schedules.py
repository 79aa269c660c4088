import json
import signal
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest
from temporalio.client import Schedule, ScheduleActionStartWorkflow, ScheduleOverlapPolicy, SchedulePolicy, ScheduleSpec
from temporalio.service import RPCError

from loopplan.base.jsontext import digest
from loopplan.model.triggers import Trigger
from loopplan.store.subscriptions import snapshot_name
from tests.state.plans import ended, publish
from tests.state.support import every, put, value_at, wakes_of, with_temporal
from tests.support.deployment import eventually, ok
from tests.support.plans import node

TRIGGER = {"plan": "ship", "input": {"product": {"ref": "event.value.scheduledAt"}}}
HOLD = node("hold", "wait", {"until": {"value": "PT1H"}})


@pytest.fixture
def deployment(shared_deployment):
    """This one fails if a query scans a collection."""
    return shared_deployment


@pytest.fixture
def admin(admin):
    yield admin
    admin.delete("/api/triggers/t")


def schedule(admin, cron, **source):
    ok(admin.put("/api/triggers/t", json=TRIGGER | {"source": {"cron": cron, **source}}))


def events(admin, outcome="tick"):
    found = every(admin, "/api/state/events", namespace="/schedules/t")
    return [event for event in found if event["path"] == f"/schedules/t/{outcome}"]


def times(admin, outcome="tick"):
    return [datetime.fromisoformat(event["value"]["scheduledAt"]) for event in events(admin, outcome)]


def gaps(ticks):
    return {(later - earlier).total_seconds() for earlier, later in pairwise(sorted(ticks))}


def subscription_of(admin):
    return {"_id": f"{admin.tenant}/trigger:t"}


def store_as_0_1_0(deployment, admin, source, published, **more):
    """Leave a trigger as that release did: checked only by Temporal, and with no position in MongoDB."""
    schedule(admin, "@yearly")
    body = json.dumps(TRIGGER | {"id": "t", "source": source} | more)
    snapshot, mongo = snapshot_name(admin.tenant, body), deployment.mongo
    mongo.directory.update_one({"_id": f"{admin.tenant}/Trigger/t"}, {"$set": {"body": body, "updatedAt": published}})
    mongo.subscription_snapshots.insert_one({"_id": snapshot, "tenant": admin.tenant, "body": body})
    position = dict.fromkeys(["tickedUntil", "due", "fromTemporal"])
    mongo.subscriptions.update_one(subscription_of(admin), {"$set": {"snapshot": snapshot}, "$unset": position})
    mongo.subscription_revisions.update_one({"_id": admin.tenant}, {"$inc": {"revision": 1}})


def temporal_schedule(deployment, admin, cron):
    """Make the Temporal Schedule that release 0.1.0 made, and give a function that says whether it still exists."""
    name, tick = f"trigger:{deployment.name}:{admin.tenant}:t", {"tenant": admin.tenant, "triggerId": "t"}
    made = Schedule(
        action=ScheduleActionStartWorkflow("Tick", tick, id=name, task_queue=deployment.name),
        spec=ScheduleSpec(cron_expressions=[cron]),
        policy=SchedulePolicy(overlap=ScheduleOverlapPolicy.ALLOW_ALL),
    )
    with_temporal(deployment, lambda client: client.create_schedule(name, made))

    def describe():
        try:
            return with_temporal(deployment, lambda client: client.get_schedule_handle(name).describe())
        except RPCError:
            return None

    return describe


def test_a_schedule_starts_its_plan_until_the_trigger_is_deleted(admin, deployment):
    publish(admin, "ship")
    schedule(admin, "@every 1s")
    tick = eventually(lambda: events(admin))[0]
    ok(admin.delete("/api/triggers/t"))
    run = ended(admin, eventually(lambda: wakes_of(admin, tick)[0]["runId"]))
    assert (run["startedBy"]["type"], run["input"]["product"]) == ("trigger", tick["value"]["scheduledAt"])
    assert deployment.mongo.subscriptions.find_one(subscription_of(admin)) is None


def test_a_member_cannot_forge_a_tick(admin):
    publish(admin, "ship")
    schedule(admin, "@yearly")
    assert wakes_of(admin, ok(put(admin, "/schedules/t/tick", {"scheduledAt": "forged"}))) == []


def test_the_ticks_route_lists_the_times_after_a_given_one(admin):
    publish(admin, "ship")
    schedule(admin, "30 2 * * *", timezone="America/New_York")
    listed = ok(admin.get("/api/triggers/t/ticks", params={"after": "2027-03-13T02:30:00-05:00", "count": 2}))
    assert listed == {"items": ["2027-03-14T07:00:00Z", "2027-03-15T06:30:00Z"]}


def test_apply_prints_the_next_ticks_in_the_triggers_zone(admin, tmp_path):
    publish(admin, "ship")
    source = {"cron": "0 0 9 1-9 1 * 2100", "timezone": "Asia/Shanghai"}
    (tmp_path / "t.json").write_text(json.dumps(TRIGGER | {"kind": "Trigger", "id": "t", "source": source}))
    days = ["Fri 2100-01-01", "Sat 2100-01-02", "Sun 2100-01-03"]
    lines = admin.cli("apply", tmp_path).stdout.splitlines()
    assert lines == ["trigger t", *(f"  next tick: {day} 09:00:00 Asia/Shanghai" for day in days)]


def test_by_default_ticks_are_skipped_visibly_until_the_open_run_has_ended(admin):
    publish(admin, "ship", HOLD)
    schedule(admin, "@every 1s")
    run = eventually(lambda: value_at(admin, "/schedules/t/skipped")["runId"])
    assert [one["runId"] for one in every(admin, "/api/runs")] == [run]
    ok(admin.post(f"/api/runs/{run}/cancel"))
    eventually(lambda: len(every(admin, "/api/runs")) == 2)


def test_with_overlap_allowed_every_tick_starts_a_run(admin):
    publish(admin, "ship", HOLD)
    schedule(admin, "@every 1s", overlap="allow")
    eventually(lambda: len(every(admin, "/api/runs", status="running")) >= 2)
    assert events(admin, "skipped") == []


def test_after_an_outage_the_last_hour_is_made_up_and_the_rest_is_recorded_as_missed(admin, deployment):
    publish(admin, "ship")
    schedule(admin, "@every 10m", overlap="allow")
    began = datetime(2020, 1, 1, tzinfo=UTC)
    deployment.mongo.subscriptions.update_one(subscription_of(admin), {"$set": {"tickedUntil": began, "due": began}})
    # Publishing the same times again loses no tick that is due.
    schedule(admin, "@every 10m", overlap="allow")
    missed = value_at(admin, "/schedules/t/missed")
    until, ticks = datetime.fromisoformat(missed["until"]), times(admin)[:6]
    assert missed["from"] == "2020-01-01T00:10:00Z" and len(ticks) == 6 and gaps(ticks) == {600}
    assert until < ticks[0] <= until + timedelta(minutes=10)


def test_no_ticks_pile_up_while_an_earlier_one_cannot_be_started(admin, deployment):
    publish(admin, "ship")
    # A lease that nobody serves keeps the workers from starting this namespace's runs, as an outage would.
    lease = {"_id": f"{admin.tenant}/schedules/t", "holder": "test", "until": datetime.now(UTC) + timedelta(hours=1)}
    deployment.mongo.wake_leases.insert_one(lease)
    schedule(admin, "@every 1s", overlap="allow")
    first = eventually(lambda: times(admin))
    later = first[-1] + timedelta(seconds=3)
    eventually(lambda: deployment.mongo.subscriptions.find_one(subscription_of(admin))["due"] >= later)
    assert times(admin) == first
    deployment.mongo.wake_leases.delete_one({"_id": lease["_id"]})
    eventually(lambda: times(admin)[-1] >= later)
    assert gaps(times(admin)) == {1}


@pytest.mark.parametrize("source", [{"cron": "0 0 31 2 *"}, {"cron": "@every 9999d", "timezone": "Asia/Shanghai"}])
def test_a_stored_trigger_that_would_now_be_refused_still_loads(admin, deployment, source):
    publish(admin, "ship")
    store_as_0_1_0(deployment, admin, source, datetime.now(UTC), key="constant")
    assert [trigger["source"] for trigger in every(admin, "/api/triggers")] == [source]
    ok(admin.get("/api/triggers/t/ticks"))


def test_a_trigger_that_sets_no_overlap_is_stored_with_no_key_that_0_1_0_would_refuse():
    stored = json.loads(Trigger.model_validate(TRIGGER | {"source": {"cron": "@daily"}}).model_dump_json())
    assert stored["source"].keys() == {"state", "when", "cron", "timezone"}


def test_a_temporal_schedule_whose_trigger_is_gone_is_deleted_at_its_next_tick(admin, deployment):
    describe = temporal_schedule(deployment, admin, "@every 1s")
    eventually(lambda: describe() is None)
    assert events(admin) == []


def test_two_workers_take_over_a_schedule_of_0_1_0_with_no_tick_lost_or_doubled(deploy):
    deployment = deploy()
    deployment.start_api(deployment.port)
    admin = deployment.new_tenant()
    publish(admin, "ship", HOLD)
    published = datetime.now(UTC)
    store_as_0_1_0(deployment, admin, {"cron": "* * * * * * *"}, published)
    describe = temporal_schedule(deployment, admin, "* * * * * * *")
    # Each of these waits in the task queue, and writes a tick that the workers also find in MongoDB.
    started = eventually(lambda: describe().info.recent_actions)[0]
    workers = [deployment.start_worker(wait=False) for _ in range(2)]
    eventually(lambda: describe() is None, 90)
    with_temporal(deployment, lambda client: client.get_workflow_handle(started.action.workflow_id).result())
    taken_over = datetime.now(UTC)
    eventually(lambda: max(times(admin)) > taken_over + timedelta(seconds=1))
    for worker in workers:
        worker.stop(signal.SIGKILL)
    assert gaps(times(admin)) == {1} and min(times(admin)) <= published + timedelta(seconds=1)
    assert events(admin, "skipped") == []

    # A worker of 0.1.0 writes with the workflow's id as its key, so it would find its tick written.
    [event] = [one for one, at in zip(events(admin), times(admin), strict=True) if at == started.scheduled_at]
    key = [admin.tenant, "trigger:t", event["path"], started.action.workflow_id]
    assert event["eventId"] == f"evt_{digest(key)[:32]}"


def test_a_schedule_of_0_1_0_that_temporal_has_lost_ticks_again(admin, deployment):
    publish(admin, "ship")
    store_as_0_1_0(deployment, admin, {"cron": "@every 30m"}, datetime.now(UTC) - timedelta(minutes=31))
    assert eventually(lambda: every(admin, "/api/runs"))[0]["startedBy"] == {"type": "trigger", "id": "t"}
