from datetime import UTC, datetime

import pytest

from tests.state.support import REQUEST, error_of, every, put, result_of, subscribe, with_temporal
from tests.support.deployment import eventually
from tests.support.outside import completes, parts

PATH = "/tasks/1/requests/a"
ENVELOPE = {"status": "not_applicable", "summary": "Not goods."}


def attach(admin, supplier):
    subscribe(admin, profile={"a2aEndpoint": f"{supplier.url}/streaming"}, delivery={"mode": "supplier-attached"})


def write(admin):
    return put(admin, PATH).json()


def test_an_agent_on_the_sdks_server_completes_a_wake(admin, supplier):
    attach(admin, supplier)
    supplier.behave = completes("Headphones.", {"code": "8518.30", "digits": 6})
    receipt = write(admin)
    result = result_of(admin, receipt)
    data = {"code": "8518.30", "digits": 6}
    assert result == {"status": "ok", "summary": "Headphones.", "data": data, "text": "Headphones."}
    assert type(result["data"]["digits"]) is int
    assert supplier.data() == REQUEST and supplier.messages[0].metadata["eventId"] == receipt["eventId"]


def test_the_agent_may_give_the_envelope_or_ask_for_more(admin, supplier):
    attach(admin, supplier)
    supplier.behave = completes(ENVELOPE)
    assert result_of(admin, write(admin)) == ENVELOPE
    supplier.behave = lambda task, _: task.requires_input(task.new_agent_message(parts("Wired?")))
    assert result_of(admin, write(admin)) == {"status": "needs_input", "summary": "Wired?", "follow_up": ["Wired?"]}


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ({"behave": completes({"code": 8518})}, "agent.output_invalid"),
        ({"behave": lambda task, _: task.failed()}, "a2a.failed"),
        ({"outage": 503}, "delivery.failed"),
    ],
)
def test_a_failure_gives_an_error_entry(admin, supplier, change, code):
    attach(admin, supplier)
    vars(supplier).update(change)
    assert error_of(admin, write(admin))["code"] == code


def test_the_task_of_a_terminated_wake_is_cancelled(admin, supplier, hold, deployment):
    attach(admin, supplier)
    supplier.behave = completes({"code": "1"}, once=hold)
    receipt = write(admin)
    eventually(lambda: supplier.messages)
    [wake] = eventually(lambda: every(admin, "/api/state/wakes", status="started"))
    with_temporal(deployment, lambda client: client.get_workflow_handle(wake["workflowId"]).terminate())
    # As if its turn to be looked at had come. A worker looks as soon as it starts.
    long_ago = {"$set": {"checkedAt": datetime(2020, 1, 1, tzinfo=UTC)}}
    deployment.mongo.wakes.update_one({"eventId": receipt["eventId"]}, long_ago)
    second = deployment.start_worker({"LOOPPLAN_MODEL": ""})
    assert eventually(lambda: supplier.cancelled) == [supplier.messages[0].task_id]
    assert error_of(admin, receipt)["code"] == "wake.terminated"
    second.stop()
