"""The outbox's promises, under load and through faults."""

import json
import signal
from collections import Counter, defaultdict
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from loopplan.cli.stack.servers import running_services
from loopplan.services.recovery.wake_operations import outbox_lag
from loopplan.store.schema import open_database
from tests.state.plans import PRODUCT, ended, publish
from tests.state.support import REQUEST, batch, describe, every, put, result_of, subscribe, wakes_of, with_temporal
from tests.support.deployment import eventually, ok, run_async

INTAKE = {"mode": "intake-only"}


def lag(deployment):
    async def read():
        async with open_database(deployment.env["LOOPPLAN_MONGO_URI"]) as db:
            return await outbox_lag(SimpleNamespace(db=db))

    return run_async(read())


@pytest.mark.slow
def test_a_thousand_writes_each_wake_once_and_in_order_though_a_worker_is_killed(deploy, model):
    deployment = deploy(model.env() | {"LOOPPLAN_AGENT_CONCURRENCY": "50", "LOOPPLAN_TENANT_CONCURRENCY": "50"})
    doomed = deployment.start_worker(wait=False)
    admin = deployment.start().new_tenant()
    subscribe(admin)
    writes = [{"path": f"/tasks/{n % 20}/requests/{n}", "value": {"product": n}} for n in range(1000)]
    receipts = []

    def send(some):
        for start in range(0, len(some), 50):
            receipts.extend(ok(batch(admin, some[start : start + 50], dispatch="async"))["items"])

    def count(*statuses):
        return deployment.mongo.wakes.count_documents({"status": {"$in": statuses}})

    # Both workers are calling the model before the rest arrives, and the kill comes while they dispatch it.
    send(writes[:100])
    eventually(lambda: count("ready") >= 50, 300, 0.2)
    send(writes[100:])
    doomed.stop(signal.SIGKILL)
    assert count("pending") > 0
    eventually(lambda: count("ready", "failed") == 1000, 500, 0.5)

    ends = defaultdict(list)
    for entry in every(admin, "/api/state/entries"):
        if entry["actor"]["type"] == "agent":
            ends[entry["path"].split("/")[-1]].append((entry["version"], entry["value"].get("code", "ok")))
    assert set(ends) == {receipt["eventId"] for receipt in receipts}
    kinds = Counter(tuple(found) for found in ends.values())
    assert set(kinds) <= {((1, "ok"),), ((1, "agent.interrupted"),)} and kinds[((1, "ok"),)] >= 960
    asked = Counter(json.loads(body["messages"][-1]["content"])["product"] for body in model.requests)
    assert set(asked.values()) == {1} and len(asked) >= kinds[((1, "ok"),)]

    async def all_workflows(client):
        found = [one async for one in client.list_workflows(f"TaskQueue = '{deployment.name}'")]
        return len(found) >= 1000 and found

    workflows = eventually(lambda: with_temporal(deployment, all_workflows), 60, 0.5)
    started = {workflow.id.split(":")[2]: workflow.start_time for workflow in workflows}
    assert len(workflows) == len(started) == 1000
    for task in range(20):
        in_order = sorted((r for r in receipts if r["path"].startswith(f"/tasks/{task}/")), key=lambda r: r["seq"])
        times = [started[receipt["eventId"]] for receipt in in_order]
        assert times == sorted(times)


def test_writes_made_while_temporal_is_down_are_dispatched_when_it_returns(deploy, tmp_path):
    with running_services(tmp_path / "services") as own:
        deployment = deploy(on=own).start()
        admin = deployment.new_tenant()
        subscribe(admin, delivery=INTAKE)
        publish(admin, "ship")
        ok(admin.put("/api/triggers/t", json={"plan": "ship", "source": {"state": "/orders/*"}, "input": PRODUCT}))
        own.temporal.stop(signal.SIGKILL)
        first = ok(put(admin, "/tasks/1/requests/a", dispatch="async"))
        writes = [{"path": path, "value": REQUEST} for path in ("/tasks/1/requests/b", "/orders/1")]
        second, order = ok(batch(admin, writes, dispatch="sync"))["items"]
        assert {receipt["dispatch"] for receipt in (first, second, order)} == {"pending"}
        behind = lag(deployment)
        assert behind.pending == 3 and behind.oldest_seconds > 0
        own.start()
        assert [result_of(admin, receipt)["status"] for receipt in (first, second)] == ["intake", "intake"]
        run_id = eventually(lambda: wakes_of(admin, order)[0]["runId"], 60)
        assert ended(admin, run_id)["status"] == "succeeded" and len(every(admin, "/api/runs")) == 1
        assert lag(deployment).pending == 0
        deployment.close()


def test_a_held_namespace_stops_no_other_and_a_sync_write_drains_its_own_first(admin, deployment):
    subscribe(admin, delivery=INTAKE)
    lease = {"_id": f"{admin.tenant}/tasks/held", "holder": "a stuck worker", "until": datetime(2100, 1, 1, tzinfo=UTC)}
    deployment.mongo.wake_leases.insert_one(lease)
    first = ok(put(admin, "/tasks/held/requests/a", dispatch="async"))
    assert result_of(admin, ok(put(admin, "/tasks/free/requests/a", dispatch="async")))
    assert wakes_of(admin, first)[0]["status"] == "pending"

    second = ok(put(admin, "/tasks/held/requests/b"))
    times = [describe(deployment, wakes_of(admin, one)[0]["workflowId"]).start_time for one in (first, second)]
    assert times == sorted(times)
