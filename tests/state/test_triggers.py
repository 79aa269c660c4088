import pytest

from tests.state.plans import PRODUCT, ended, publish, write_state
from tests.state.support import batch, every, put, value_at, wakes_of
from tests.support.deployment import ok, refusal

ORDERS = {"plan": "ship", "source": {"state": "/orders/*/placed"}, "input": PRODUCT}


def error_of(user, receipt):
    return value_at(user, receipt["path"].replace("/placed", f"/triggers/t/errors/{receipt['eventId']}"))


def test_a_write_starts_the_plan_once_as_its_actor(admin):
    publish(admin, "ship")
    source = {"state": "/orders/*/placed", "when": "event.segments[1] != 'test'"}
    product = {"product": {"expr": "event.segments[1] + ':' + event.value.product"}}
    ok(admin.put("/api/triggers/t", json=ORDERS | {"source": source, "input": product}))
    ana = admin.member("ana")
    for order in ("7", "7", "test"):
        ok(put(ana, f"/orders/{order}/placed", idempotencyKey="k"))
    [run] = every(admin, "/api/runs")
    assert run["startedBy"] == {"type": "member", "id": "ana"}
    assert ended(admin, run["runId"])["input"] == {"product": "7:earphones"}

    assert [trigger["id"] for trigger in every(ana, "/api/triggers")] == ["t"]
    assert refusal(ana.delete("/api/triggers/t")) == (403, "forbidden")
    ok(admin.delete("/api/triggers/t"))
    assert wakes_of(admin, ok(put(ana, "/orders/8/placed"))) == []
    assert refusal(admin.get("/api/triggers/t")) == (404, "not_found")


def test_a_run_that_cannot_start_leaves_an_error_entry_and_holds_up_no_later_event(admin):
    publish(admin, "ship")
    ok(admin.put("/api/triggers/t", json=ORDERS | {"key": "ship:{{ event.value.order }}"}))
    values = [{"order": 1, "product": 5}, {"product": "a"}, {"order": 1, "product": "b"}, {"order": 1, "product": "c"}]
    writes = [{"path": "/orders/1/placed", "value": value} for value in values]
    mistyped, keyless, first, second = ok(batch(admin, writes, dispatch="async"))["items"]
    codes = [error_of(admin, receipt)["code"] for receipt in (mistyped, keyless, second)]
    assert codes == ["run.input_invalid", "expr.failed", "run.duplicate"]
    assert ended(admin, wakes_of(admin, first)[0]["runId"])["input"] == {"product": "b"}

    ok(admin.put("/api/triggers/t", json=ORDERS))
    ok(admin.post(f"/api/state/events/{keyless['eventId']}/redrive"))
    assert ended(admin, wakes_of(admin, keyless)[0]["runId"])["input"] == {"product": "a"}


def test_a_plan_that_triggers_itself_stops_at_the_depth_limit(admin):
    publish(admin, "ship", write_state("/orders/1/placed", {"ref": "plan.input"}))
    ok(admin.put("/api/triggers/t", json=ORDERS))
    ok(put(admin, "/orders/1/placed"))
    [last] = ok(admin.get("/api/state/events?namespace=/orders/1&after=5&wait=60"))["items"]
    assert (last["triggerDepth"], last["woke"], last["actor"]["type"]) == (5, [], "run")
    assert len(every(admin, "/api/runs")) == 5


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"plan": "absent"}, 'no plan "absent"'),
        ({"input": {}}, 'needs the input "product"'),
        ({"input": PRODUCT | {"prodcut": {"value": 1}}}, 'did you mean "product"'),
        ({"input": {"product": {"ref": "event.segments"}}}, "expected string, got array"),
        ({"input": {"product": {"ref": "event.vaule"}}}, 'did you mean "value"'),
        ({"key": "{{ event.nothing }}"}, 'has no "nothing"'),
        ({"source": {}}, "either"),
        ({"source": {"state": "/a/*", "when": "1 +"}}, "source.when"),
        ({"source": {"cron": "61 * * * *"}}, "source.cron"),
        ({"source": {"cron": "0 0 9 * * *"}}, "five fields"),
        ({"source": {"cron": "@daily", "timezone": "../Mars"}}, "time zone"),
        ({"source": {"cron": "0 0 31 2 *"}}, "never fire"),
        ({"source": {"cron": "@every 6h", "timezone": "Asia/Shanghai"}}, "no effect"),
        ({"source": {"cron": "@daily"}, "key": "nightly"}, "constant key"),
        ({"source": {"state": "/a/*", "overlap": "skip"}}, "go with `cron`"),
    ],
)
def test_a_faulty_trigger_is_refused_with_its_cause(admin, change, cause):
    publish(admin, "ship")
    answer = admin.put("/api/triggers/t", json=ORDERS | change)
    assert answer.status_code == 422 and cause in answer.json()["message"]
    assert every(admin, "/api/triggers") == []
