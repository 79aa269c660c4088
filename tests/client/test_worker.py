"""The worker, run on a thread against the real API."""

import asyncio
import signal
import sys
import threading
import time

import pytest
from pydantic import BaseModel, Field

from loopplan.cli.stack.daemon import free_port
from loopplan_client import ClaimLost, LoopplanError, TaskError, Worker
from tests.client.plans import one_step, start_many
from tests.client.proxy import Proxy
from tests.support.deployment import eventually, ok
from tests.support.plans import Team, callback, plan


class Receipt(BaseModel):
    text: str = Field(serialization_alias="result")


@pytest.fixture
def serve(team, in_background):
    """Starts a worker for `bot`, with one task for the node `ask`."""

    def start(task, url=None, **options):
        worker = Worker(url or team.bot.url, team.bot.key, **options)
        worker.task("ask")(task)
        in_background(worker)
        return worker

    return start


def claim(team, **body):
    return ok(team.bot.post("/api/inbox/claim", json=body))["items"]


def raising(error):
    def task(step):
        raise error

    return task


async def async_receipt(step):
    await asyncio.sleep(0)
    return Receipt(text=step.input["order"])


async def async_exit(step):
    sys.exit(3)


@pytest.mark.parametrize("task", [lambda step: {"result": step.input["order"]}, async_receipt], ids=["plain", "async"])
def test_what_a_task_returns_is_the_steps_output(team, serve, task):
    serve(task)
    assert team.ended(team.start(one_step(), input={"order": "o-7"}))["output"] == {"result": "o-7"}


def test_a_task_that_returns_nothing_completes_a_step_that_needs_nothing(team, serve):
    serve(lambda step: None)
    run = team.start(plan([callback("ask", output={"note": {"type": "string"}})], ["ask.completed > done"]))
    assert team.ended(run)["status"] == "succeeded"


def test_a_models_unset_optional_field_is_accepted(team, serve):
    class Note(BaseModel):
        note: str | None = None

    serve(lambda step: Note())
    run = team.start(plan([callback("ask", output={"note": {"type": "string"}})], ["ask.completed > done"]))
    assert team.ended(run)["status"] == "succeeded"


FAILURES = {
    "chosen code": (raising(TaskError("card.declined", "no funds")), "card.declined", "no funds"),
    "exception": (raising(KeyError("price")), "task.failed", "KeyError: 'price'"),
    "long and broken text": (raising(OSError("\ud800\0" + "x" * 20_000)), "task.failed", "xxx"),
    "exit": (async_exit, "task.failed", "SystemExit"),
    "wrong type": (lambda step: {"result": 7}, "callback.output_invalid", "result"),
    "too large": (lambda step: {"result": "x" * 2**21}, "callback.output_invalid", "output"),
    "no dict": (lambda step: [1], "callback.output_invalid", "list"),
    "no JSON": (lambda step: {"result": object()}, "callback.output_invalid", "JSON"),
    "NaN": (lambda step: {"result": float("nan")}, "callback.output_invalid", "JSON"),
}


@pytest.mark.parametrize(("task", "code", "words"), FAILURES.values(), ids=FAILURES)
def test_a_tasks_failure_is_the_steps_error(team, serve, task, code, words, caplog):
    # pytest-xdist cannot pass on a captured log that holds half of a surrogate pair.
    caplog.set_level("CRITICAL", "loopplan_client")
    serve(task)
    cause = team.ended(team.start(one_step()))["error"]["cause"]
    assert (cause["stepId"], cause["code"]) == ("ask", code)
    assert words in cause["message"]


def test_a_worker_leaves_the_nodes_that_it_has_no_task_for(team, serve):
    team.item(team.bot, team.start(one_step("ship"), name="other"))
    serve(async_receipt)
    team.ended(team.start(one_step()))
    assert [item["nodeId"] for item in claim(team)] == ["ship"]


def test_a_worker_claims_only_what_it_has_room_for(team, serve):
    start_many(team, 5)
    begun, release = [], threading.Event()
    serve(lambda step: begun.append(step) or (release.wait(30) and {"number": 1}), concurrency=2)
    eventually(lambda: len(begun) == 2)
    assert len(claim(team, limit=5)) == 3
    release.set()


def test_an_async_task_that_blocks_keeps_its_claim(team, serve, proxy):
    release = threading.Event()

    async def block(step):
        release.wait(30)
        return {"result": "kept"}

    serve(block, proxy.url, lease_seconds=1.5, concurrency=1)
    run = team.start(one_step())
    eventually(lambda: proxy.seen.count("heartbeat") >= 4)
    assert claim(team) == []
    release.set()
    assert team.ended(run)["output"] == {"result": "kept"}


def test_an_async_task_is_cancelled_with_its_run(team, serve):
    begun, cleaned_up = threading.Event(), threading.Event()

    async def sleep(step):
        begun.set()
        try:
            await asyncio.sleep(600)
        finally:
            await asyncio.sleep(0)
            cleaned_up.set()

    serve(sleep, lease_seconds=1)
    run = team.start(one_step())
    assert begun.wait(30)
    ok(team.admin.post(f"/api/runs/{run}/cancel"))
    assert cleaned_up.wait(30)


def test_a_plain_task_whose_step_another_worker_took_stops_and_reports_nothing(team, proxy, in_background):
    worker, begun, stopped = Worker(proxy.url, team.bot.key, lease_seconds=1, concurrency=1), [], threading.Event()

    @worker.task("ask")
    def loop(step):
        begun.append(step)
        try:
            for _ in range(3000):
                step.raise_if_lost()
                time.sleep(0.02)
        except ClaimLost:
            stopped.set()
            raise

    proxy.faults["heartbeat"] = ["overloaded"] * 1000
    thread, run = in_background(worker), team.start(one_step())
    eventually(lambda: begun)
    assert claim(team, wait=30)
    worker.stop()
    proxy.faults.clear()
    assert stopped.wait(30)
    thread.join(30)
    assert "callback" not in proxy.seen and team.read(run)["status"] == "running"


def test_a_result_whose_reply_is_lost_is_sent_again_and_not_worked_out_again(team, serve, proxy):
    begun = []
    proxy.faults["callback"] = ["overloaded", "lost"]
    serve(lambda step: begun.append(step) or {"result": "once"}, proxy.url)
    assert team.ended(team.start(one_step()))["output"] == {"result": "once"}
    eventually(lambda: proxy.seen.count("callback") == 3)
    assert len(begun) == 1


def test_a_worker_outlives_a_restart_of_the_server(team, serve, deployment, request):
    port, begun, release = free_port(), [], threading.Event()
    serve(lambda step: begun.append(step) or (release.wait(60) and {"result": "done"}), f"http://127.0.0.1:{port}")
    api, first = deployment.start_api(port), team.start(one_step())
    eventually(lambda: begun)
    api.stop(signal.SIGKILL)
    release.set()
    second = team.start()
    request.addfinalizer(deployment.start_api(port).process.kill)
    assert [team.ended(run)["status"] for run in (first, second)] == ["succeeded"] * 2
    assert [step.run_id for step in begun] == [first, second]


def test_a_worker_keeps_its_claim_while_its_result_is_pending(deploy, in_background):
    deployment = deploy().start()
    team, begun = Team(deployment.new_tenant()), []
    run = team.start(one_step())
    team.item(team.bot, run)
    deployment.worker.stop(signal.SIGKILL)
    with Proxy(deployment.url) as proxy:
        worker = Worker(proxy.url, team.bot.key, lease_seconds=3, concurrency=1)
        worker.task("ask")(lambda step: begun.append(step) or {"result": "late"})
        thread = in_background(worker)
        eventually(lambda: "callback" in proxy.answered)
        beats = proxy.answered.count("heartbeat")
        eventually(lambda: proxy.answered.count("heartbeat") >= beats + 2)
        worker.stop()
        thread.join(30)
    assert len(begun) == 1 and not thread.is_alive()


def test_a_worker_with_a_members_key_stops_with_the_refusal(team):
    worker = Worker(team.ana.url, team.ana.key)
    worker.task("ask")(async_receipt)
    with pytest.raises(LoopplanError, match="only an agent"):
        worker.run()


def test_a_node_takes_one_task(team):
    worker = Worker(team.bot.url, team.bot.key)
    worker.task("ask")(async_receipt)
    with pytest.raises(ValueError, match="already has a task"):
        worker.task("ask")(async_exit)
