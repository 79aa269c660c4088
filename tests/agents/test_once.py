"""A call that may have been billed is not repeated, and an answer that was paid for is not lost."""

import signal
import time

import pytest
from temporalio.client import Client

from tests.support.deployment import eventually, ok, run_async
from tests.support.dialogue import add_facade
from tests.support.model_server import Reply
from tests.support.plans import TEXT, Team, edge, literal, node, plan, ref

ASK = plan(
    [node("ask", "call_model", {"prompt": "Well?"})],
    [edge("ask.completed > done", text=ref("output.text"))],
    output={"text": TEXT},
)


@pytest.fixture
def asking(admin, model, hold):
    """A team, and its run whose model call is under way."""
    model.default = Reply("Paid for.", hold=hold)
    team = Team(admin)
    run = team.start(ASK)
    eventually(lambda: model.open)
    return team, run


def test_an_answer_outlasts_a_store_that_refuses_it_at_first(asking, deployment, model, hold):
    team, run = asking
    deployment.mongo.command("collMod", "attempts", validator={"result": {"$exists": False}})

    def updates():
        return deployment.mongo.client.admin.command("top")["totals"][f"{deployment.name}.attempts"]["update"]["count"]

    try:
        before = updates()
        hold.set()
        eventually(lambda: updates() >= before + 2)
    finally:
        deployment.mongo.command("collMod", "attempts", validator={})
    assert (team.ended(run)["output"], len(model.requests)) == ({"text": "Paid for."}, 1)


def lose_the_attempt(deployment, run):
    """Has Temporal give the run's activity up, and returns when its next attempt has begun."""

    async def pending_activity():
        client = await Client.connect(deployment.services.temporal_address)
        pending = (await client.get_workflow_handle(run).describe()).raw_description.pending_activities
        return next(
            (one for one in pending if one.HasField("last_heartbeat_time") and one.last_started_time.seconds), None
        )

    async def give_up(activity_id):
        client = await Client.connect(deployment.services.temporal_address)
        attempt = client.get_async_activity_handle(workflow_id=run, run_id=None, activity_id=activity_id)
        await attempt.fail(TimeoutError("as if no heartbeat had come"))

    run_async(give_up(eventually(lambda: run_async(pending_activity()), every=0.3).activity_id))
    # By the next attempt's first heartbeat, the first attempt has been cancelled.
    eventually(lambda: (now := run_async(pending_activity())) and now.attempt > 1, every=0.3)
    time.sleep(1.5)


def test_a_call_goes_on_when_temporal_gives_its_attempt_up(asking, deployment, model, hold):
    team, run = asking
    lose_the_attempt(deployment, run)
    assert model.open == 1
    hold.set()
    assert (team.ended(run)["output"], len(model.requests)) == ({"text": "Paid for."}, 1)


def test_the_next_attempt_collects_the_answer_even_if_the_facade_could_not_run_now(admin, deployment, model, hold):
    model.default = Reply("Paid for.", hold=hold)
    team = Team(admin)
    add_facade(admin, "desk")
    nodes = [node("ask", "run_agent", {"agent": literal("desk")})]
    run = team.start(plan(nodes, [edge("ask.completed > done", text=ref("output.text"))], output={"text": TEXT}))
    eventually(lambda: model.open)
    add_facade(admin, "desk", status="inactive")
    lose_the_attempt(deployment, run)
    hold.set()
    ended = team.ended(run)
    assert (ended["error"], ended["output"], len(model.requests)) == (None, {"text": "Paid for."}, 1)


def test_a_killed_workers_call_is_counted_and_not_made_again(asking, deployment, model):
    team, run = asking
    eventually(lambda: team.read(run)["usage"]["calls"])
    deployment.worker.stop(signal.SIGKILL)
    deployment.worker = deployment.start_worker()
    ended = team.ended(run)
    assert (ended["error"]["cause"]["code"], len(model.requests)) == ("agent.interrupted", 1)
    assert (ended["usage"]["calls"], ended["usage"]["promptTokens"] > 0) == (1, True)

    # As when the call's deadline has passed.
    deployment.mongo.model_calls.update_many({"within": run}, {"$currentDate": {"due": True}})
    [spent] = eventually(lambda: ok(team.admin.get("/api/usage?by=plan"))["items"])
    assert spent == ended["usage"] | {"key": "p"} == team.read(run)["usage"] | {"key": "p"}
    assert deployment.mongo.model_calls.find_one({"within": run})["outcome"] == "interrupted"
