"""Amending a request: the earlier one is cancelled for good, or it stands and the amendment is refused."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from loopplan.base.errors import ApiError
from loopplan.base.settings import Settings
from loopplan.model.agents import Delivery
from loopplan.model.state import Wake
from loopplan.services.startup import connect
from loopplan.services.state import results
from tests.state.plans import PRODUCT, next_run, write_state
from tests.state.support import error_of, every, subscribe, wakes_of
from tests.support.deployment import eventually, ok, refusal, run_async
from tests.support.dialogue import Chat, add_classifier
from tests.support.model_server import envelope
from tests.support.plans import TEXT, Team, approval, callback, literal, message, node, plan, review, wait

BY_PLAN = {"mode": "plan", "plan": "p", "input": PRODUCT}
STALE, REPLACED = (409, "dialogue_proposal_stale"), (409, "request.replaced")


@pytest.fixture
def team(admin):
    team = Team(admin)
    team.publish(review(input={"product": TEXT}))
    return team


def guest_chat(admin, delivery=BY_PLAN):
    add_classifier(admin, delivery=delivery)
    return Chat(admin.member("visitor", role="guest"), "classifier")


def amendment(chat, model):
    return chat.propose(model, product="coffee", replaces=chat.id)


def running(admin):
    found = every(admin, "/api/runs", status="running")
    return [ok(admin.get(f"/api/runs/{run['runId']}"))["input"]["product"] for run in found]


def assert_it_stands(chat, model):
    assert amendment(chat, model) is None
    assert "it stands" in model.requests[-1]["messages"][-1]["content"]
    assert "it stands" in chat.read()["turns"][-1]["response"]


def test_confirming_an_amendment_cancels_the_earlier_run_and_withdraws_its_approval(admin, team, model):
    chat = guest_chat(admin)
    first = chat.submit(model, product="tea")
    run = next_run(team.ana)
    proposal = amendment(chat, model)
    assert (proposal["request"], proposal["replaces"]) == ({"product": "coffee"}, chat.id)
    assert 'product: "tea"' in proposal["text"] and running(admin) == ["tea"]

    second = ok(chat.confirm(proposal))["submission"]
    assert refusal(team.decide(run)) == (410, "step.fenced")
    earlier = chat.result(first)
    assert (earlier["error"]["code"], earlier["replacedBy"]) == ("request.replaced", second["requestId"])
    team.approve(again := next_run(team.ana))
    assert running(admin) == ["coffee"]
    team.work(again)
    assert chat.result()["status"] == "ready"
    assert every(admin, "/api/state/wakes") == []


def test_asking_again_for_a_failed_request_replaces_it(admin, team, model):
    chat = guest_chat(admin)
    first = chat.submit(model, product="tea")
    ok(admin.post(f"/api/runs/{next_run(team.ana)}/cancel"))
    error_of(admin, first, "classifier")
    assert chat.submit(model, product="tea") != first
    next_run(team.ana)
    assert (running(admin), chat.result(first)["error"]["code"]) == (["tea"], "request.replaced")


def test_an_amendment_cannot_duplicate_another_request(admin, team, model):
    chat = guest_chat(admin)
    chat.submit(model, product="tea")
    second = chat.submit(model, product="coffee")
    eventually(lambda: len(running(admin)) == 2)
    assert ok(chat.confirm(amendment(chat, model)))["submission"] == second
    assert running(admin) == ["coffee"]


def test_an_amendment_that_changes_nothing_is_refused_to_the_model(admin, team, model):
    chat = guest_chat(admin)
    chat.submit(model, product="tea")
    assert chat.propose(model, product="tea", replaces=chat.id) is None
    assert "nothing to amend" in model.requests[-1]["messages"][-1]["content"]


def test_a_replaced_request_cannot_be_redriven(admin, team, model):
    chat = guest_chat(admin)
    first = chat.submit(model, product="tea")
    ok(admin.post(f"/api/runs/{next_run(team.ana)}/cancel"))
    error_of(admin, first, "classifier")
    ok(chat.confirm(amendment(chat, model)))
    assert refusal(admin.post(f"/api/state/events/{first['eventId']}/redrive?force=true")) == REPLACED


@pytest.mark.parametrize("started_by", ["contract", "trigger"])
def test_the_run_of_a_replaced_request_cannot_be_run_again(admin, team, model, started_by):
    if started_by == "trigger":
        trigger = {"plan": "p", "source": {"state": "/tasks/*/requests/*"}, "input": PRODUCT}
        ok(admin.put("/api/triggers/also", json=trigger))
    chat = guest_chat(admin, BY_PLAN if started_by == "contract" else {"mode": "intake-only"})
    chat.submit(model, product="tea")
    run = next_run(team.ana)
    ok(chat.confirm(amendment(chat, model)))
    assert team.read(run)["status"] == "cancelled"
    assert refusal(admin.post(f"/api/runs/{run}/rerun", json={"force": True})) == REPLACED


def test_a_rerun_makes_the_result_pending_again_and_is_cancelled_with_its_request(admin, team, model):
    chat = guest_chat(admin)
    chat.submit(model, product="tea")
    ok(admin.post(f"/api/runs/{(run := next_run(team.ana))}/cancel"))
    assert chat.result()["status"] == "failed"
    rerun = ok(admin.post(f"/api/runs/{run}/rerun"))["runId"]
    assert chat.result(wait=0)["status"] == "pending"
    ok(chat.confirm(amendment(chat, model)))
    assert team.read(rerun)["status"] == "cancelled"


def test_a_request_that_is_approved_after_the_proposal_stands(admin, team, model):
    chat = guest_chat(admin)
    chat.submit(model, product="tea")
    proposal = amendment(chat, model)
    team.approve(next_run(team.ana))
    refused = chat.send("confirm")
    assert (refusal(refused), "it stands" in refused.json()["message"]) == (STALE, True)
    assert (refusal(chat.confirm(proposal)), running(admin)) == (STALE, ["tea"])


def test_of_an_approval_and_an_amendment_at_the_same_time_exactly_one_wins(admin, team, model):
    add_classifier(admin, delivery=BY_PLAN)
    for task in "abcd":
        chat = Chat(admin, "classifier", taskId=task)
        first = chat.submit(model, product="tea")
        run = eventually(lambda first=first: wakes_of(admin, first)[0]["runId"])
        team.item(team.ana, run)
        proposal = amendment(chat, model)
        with ThreadPoolExecutor(2) as threads:
            both = [threads.submit(team.decide, run), threads.submit(chat.confirm, proposal)]
        outcome = *(answer.result().status_code for answer in both), team.read(run)["status"]
        assert outcome in [(200, 409, "running"), (410, 200, "cancelled")]


@pytest.mark.parametrize(
    ("step", "act"),
    [
        (approval("first"), lambda team: team.approve(next_run(team.ana))),
        (callback("first"), lambda team: next_run(team.bot)),
        (message("first"), lambda team: eventually(team.messages)),
        (
            write_state("/paid/1", literal(1)) | {"id": "first"},
            lambda team: team.admin.get("/api/state/entries/paid/1?wait=60"),
        ),
    ],
    ids=["approved", "handed out", "sent", "written"],
)
def test_a_request_stands_once_a_child_run_has_acted(admin, team, model, step, act):
    onward = (
        ["first.approved > rest", "first.rejected > rest"] if "requestApproval" in step else ["first.completed > rest"]
    )
    team.publish(plan([step, wait("rest", "P1D")], [*onward, "rest.completed > done"]), "child")
    team.publish(
        plan([node("call", "call_plan", {"plan": "child"})], ["call.completed > done"], input={"product": TEXT})
    )
    chat = guest_chat(admin)
    chat.submit(model, product="tea")
    act(team)
    assert_it_stands(chat, model)


def test_an_intake_request_can_be_replaced_until_it_is_handled(admin, model):
    chat = guest_chat(admin, {"mode": "intake-only"})
    chat.result(first := chat.submit(model, product="tea"))
    chat.result(second := ok(chat.confirm(amendment(chat, model)))["submission"])
    assert [one["value"]["product"] for one in every(admin, "/api/state/intake")] == ["coffee"]
    assert refusal(admin.post(f"/api/state/events/{first['eventId']}/handle")) == REPLACED
    ok(admin.post(f"/api/state/events/{second['eventId']}/handle"))
    assert chat.propose(model, product="milk", replaces=second["requestId"]) is None


@pytest.mark.parametrize(("status", "can_replace"), [("ok", False), ("needs_input", True)])
def test_a_facades_answer_stands_unless_it_asked_for_more(admin, model, status, can_replace):
    model.default = envelope({"code": "1"}, status)
    chat = guest_chat(admin, {"mode": "local-skill"})
    chat.result(chat.submit(model, product="tea"))
    assert (amendment(chat, model) is not None) == can_replace


def test_the_answer_of_a_facade_that_was_at_work_on_a_replaced_request_is_dropped(admin, model, hold):
    model.default = envelope({"code": "1"}, hold=hold)
    chat = guest_chat(admin, {"mode": "local-skill"})
    first = chat.submit(model, product="tea")
    eventually(lambda: model.open)
    ok(chat.confirm(amendment(chat, model)))
    hold.set()
    assert chat.result()["status"] == "ready"
    eventually(lambda: ok(admin.get("/api/agent-runtime/metrics"))["inFlight"] == 0)
    assert (admin.get(f"/api/state/entries{first['resultPath']}").status_code, wakes_of(admin, first)[0]["status"]) == (
        404,
        "replaced",
    )


def test_a_request_that_nobody_is_subscribed_to_stands(admin, model):
    subscribe(admin, trigger={"pattern": "/tasks/*/elsewhere"})
    chat = Chat(admin, "hs", taskId="1")
    chat.submit(model, product="tea")
    assert_it_stands(chat, model)


def test_only_a_request_of_the_same_chat_can_be_replaced(admin, team, model):
    theirs = guest_chat(admin)
    theirs.submit(model, product="tea")
    assert (
        Chat(admin.member("other", role="guest"), "classifier").propose(model, product="x", replaces=theirs.id) is None
    )


def test_a_contract_with_one_path_for_a_task_takes_a_replacement_but_no_second_request(admin, team, model):
    subscribe(admin, input={"path": "/tasks/{taskId}/requests/only"}, delivery=BY_PLAN)
    chat = Chat(admin, "hs", taskId="1")
    chat.submit(model, product="tea")
    next_run(team.ana)
    assert chat.propose(model, product="coffee") is None
    ok(chat.confirm(amendment(chat, model)))
    next_run(team.ana)
    assert running(admin) == ["coffee"]


def test_a_request_that_is_replaced_before_its_run_is_stored_never_runs(deploy, model):
    deployment = deploy(model.env())
    deployment.start_api(deployment.port)
    team = Team(admin := deployment.new_tenant())
    team.publish(review(input={"product": TEXT}))
    chat = guest_chat(admin)
    first = chat.submit(model, product="tea")
    wake = Wake.model_validate(deployment.mongo.wakes.find_one())
    ok(chat.confirm(amendment(chat, model)))

    async def deliver_as_if_in_flight():
        """As a worker does that read the wake just before the replacement."""
        env = deployment.env
        settings = Settings(
            mongo_uri=env["LOOPPLAN_MONGO_URI"],
            secret=env["LOOPPLAN_SECRET"],
            temporal_address=deployment.services.temporal_address,
        )
        async with connect(settings, wait_for_temporal=True) as platform:
            event = await results.event_of(platform, wake)
            await results.deliver_to_plan(platform, wake, Delivery.model_validate(BY_PLAN), event, first["resultPath"])

    with pytest.raises(ApiError, match="replaced"):
        run_async(deliver_as_if_in_flight())
    deployment.start_worker()
    next_run(team.ana)
    assert (running(admin), len(every(admin, "/api/runs"))) == (["coffee"], 1)
