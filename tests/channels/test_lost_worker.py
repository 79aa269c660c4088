"""One worker is killed with every kind of outside work in flight, because noticing that takes ten seconds."""

import signal

from tests.channels.support import asking, attempts, cause, posting, retry, set_bot
from tests.state.support import put, result_of, subscribe
from tests.support.deployment import eventually, ok
from tests.support.outside import completes
from tests.support.plans import TEXT, Team


def test_a_lost_worker_uses_no_attempt_and_sends_no_task_twice(deploy, receiver, supplier, hold):
    deployment = deploy().start()
    team, endpoint = Team(deployment.new_tenant()), {"a2aEndpoint": f"{supplier.url}/streaming"}
    subscribe(team.admin, profile=endpoint, delivery={"mode": "supplier-attached"})
    set_bot(team, **endpoint)
    for scope, script in (("once", [hold]), ("slow", [hold, hold])):
        ok(team.admin.put(f"/api/scopes/{scope}", json={"channels": [receiver.hook(scope, *script)]}))
    supplier.behave = completes({"code": "1"}, once=hold)
    receipt = ok(put(team.admin, "/tasks/1/requests/a"))
    asked, posted = team.start(asking({"code": TEXT}), "asking"), team.start(posting(scope="once"), "posting")
    receiver.wait_for("once")
    eventually(lambda: deployment.mongo.remote_tasks.count_documents({}) == 2 and attempts(team, asked))

    deployment.worker.stop(signal.SIGKILL)
    supplier.outage, before = 503, supplier.requests
    deployment.start_worker({"LOOPPLAN_DELIVERY_TIMEOUT_SECONDS": "3"})

    # A receiver's silence, unlike ours, does use attempts.
    slow = team.start(posting(scope="slow", retry=retry(2)), "slow")
    assert "did not answer within 3 s" in cause(team, slow)["message"]
    assert attempts(team, slow) == [("failed", 1), ("failed", 2)]

    assert team.ended(posted)["status"] == "succeeded" and attempts(team, posted) == [("succeeded", 1)]
    first, second = receiver.received["once"]
    assert first.headers["webhook-id"] == second.headers["webhook-id"]

    eventually(lambda: supplier.requests >= before + 2, seconds=60)
    hold.set()
    supplier.outage = None
    assert result_of(team.admin, receipt)["data"] == team.ended(asked)["output"] == {"code": "1"}
    assert len(supplier.messages) == 2 and attempts(team, asked) == [("succeeded", 1)]
