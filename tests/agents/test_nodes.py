"""The nodes of a plan that a model answers."""

import json

import pytest

from tests.support.deployment import eventually, ok
from tests.support.dialogue import add_classifier, add_facade
from tests.support.model_server import Reply, envelope
from tests.support.plans import COUNT, TEXT, Team, approval, edge, fan_out, literal, node, plan, ref, review, wait


@pytest.fixture
def team(admin):
    team = Team(admin)
    add_facade(admin, tools=["memory_read", "memory_write", "state_read"])
    ok(admin.put("/api/scopes/ops", json={"members": ["ana"], "agents": ["helper"]}))
    return team


def run_agent(agent="helper", **config):
    return node("ask", "run_agent", {"agent": literal(agent), **config}, topic=TEXT)


def call_model(**config):
    return node("ask", "call_model", {"prompt": "About {{ input.topic }}", **config}, topic=TEXT)


def outcome(team, asking, **output):
    """The ended run of a plan that is one node, and that passes the node's output on."""
    output = {"text": TEXT} | output
    done = edge("ask.completed > done", **{name: ref(f"output.{name}") for name in output})
    return team.ended(team.start(plan([asking], [done], {"topic": literal("茶 {{ x }}")}, output=output)))


def cause(run):
    assert run["status"] == "failed", run
    return run["error"]["cause"]["code"]


def test_a_facade_as_the_worker_calls_back_by_itself(team, model):
    model.default = envelope({"result": "checked"})
    run = team.start(review(pause="PT0.1S", responder="helper"))
    team.approve(run)
    assert team.ended(run)["output"] == {"result": "checked"}
    [request] = model.requests
    assert "tools" in request and "response_format" not in request
    assert '"required":["result"]' in request["messages"][0]["content"]
    assert json.loads(request["messages"][1]["content"])["text"] == team.messages()[0]["text"] == "Please check"
    assert [e["actor"]["id"] for e in team.events(run) if e["type"] == "answer.applied"] == ["ana", "helper"]


def test_an_intake_only_facade_does_no_work_for_a_plan(team, model):
    add_classifier(team.admin, delivery={"mode": "intake-only"})
    assert (cause(outcome(team, run_agent("classifier"))), model.requests) == ("agent.intake", [])


@pytest.mark.parametrize(
    ("reply", "code"),
    [(envelope(status="needs_input"), "agent.needs_input"), (envelope({"result": 1}), "agent.output_invalid")],
)
def test_a_facade_that_does_not_deliver_takes_the_failed_port(team, model, reply, code):
    model.default = reply
    run = team.start(review(responder="helper"))
    team.approve(run)
    assert (cause(team.ended(run)), len(model.requests)) == (code, 1)


def test_run_agent_gives_text_and_the_declared_fields(team, model):
    model.script(Reply("Plain words."), envelope({"count": 3, "why": "I counted"}, summary="Three."))
    assert outcome(team, run_agent())["output"] == {"text": "Plain words."}
    assert json.loads(model.requests[0]["messages"][1]["content"]) == {"topic": "茶 {{ x }}"}
    assert "response_format" not in model.requests[0]
    assert outcome(team, run_agent(output={"count": COUNT}), count=COUNT)["output"] == {"text": "Three.", "count": 3}


def test_call_model_makes_one_call_with_no_profile(team, model):
    model.script(Reply("Plain words."), Reply('{"count": 3, "why": "I counted"}'))
    assert outcome(team, call_model())["output"] == {"text": "Plain words."}
    assert model.requests[0]["messages"] == [{"role": "user", "content": "About 茶 {{ x }}"}]
    assert outcome(team, call_model(model="plain", output={"count": COUNT}), count=COUNT)["output"]["count"] == 3
    assert model.requests[1]["response_format"]["json_schema"]["schema"]["required"] == ["count"]


def test_a_node_that_cannot_be_answered_fails_with_its_cause(team, model, hold):
    assert cause(outcome(team, call_model(model="unheard-of"))) == "model_not_configured"
    assert cause(outcome(team, run_agent("bot"))) == "agent.not_facade"
    assert cause(outcome(team, run_agent("nobody"))) == "not_found"
    assert cause(outcome(team, run_agent(taskId=literal("a/b")))) == "state.path_invalid"
    assert model.requests == []
    add_facade(team.admin, "hasty", budget={"deadlineMs": 200})
    model.script(Reply(hold=hold))
    assert cause(outcome(team, run_agent("hasty"))) == "model.timeout"


def test_memory_lasts_for_its_task_and_only_from_a_finished_run(team, model):
    def noting(key):
        return Reply(calls=[("memory_write", {"key": key, "value": {"$ref": 2**70}})])

    def remembered(task):
        model.script(Reply(calls=[("memory_read", {})]))
        outcome(team, run_agent(taskId=literal(task)))
        return json.loads(model.requests[-1]["messages"][-1]["content"])

    model.script(noting("kept.\x00"), Reply("Done."), noting("lost"), Reply(status=500))
    assert outcome(team, run_agent(taskId=literal("7")))["status"] == "succeeded"
    assert cause(outcome(team, run_agent(taskId=literal("7")))) == "model.failed"
    assert remembered("7") == {"kept.\x00": {"$ref": 2**70}}
    assert remembered("8") == {}


def test_cancelling_a_run_closes_the_providers_connection(team, model, hold):
    model.default = Reply(hold=hold)
    run = team.start(plan([run_agent()], ["ask.completed > done"], {"topic": literal("tea")}))
    eventually(lambda: model.open)
    ok(team.admin.post(f"/api/runs/{run}/cancel"))
    eventually(lambda: model.open == 0)
    eventually(lambda: ok(team.admin.get("/api/agent-runtime/metrics"))["inFlight"] == 0)


def test_the_loser_of_a_race_stops_its_call(team, model, hold):
    model.default = Reply(hold=hold)
    nodes = [
        node("race", "parallel", {"branches": ["agent", "person"], "join": "first"}),
        node("ask", "run_agent", {"agent": literal("helper")}),
        approval("approve"),
        node("first", "join", {"mode": "any"}),
        wait("linger", "PT1H"),
    ]
    edges = ["race.agent > ask", "race.person > approve", "ask.completed > first", "approve.approved > first"]
    edges += ["approve.rejected > first.fail", "first.completed > linger", "linger.completed > done"]
    run = team.start(plan(nodes, edges))
    eventually(lambda: model.open)
    team.approve(run)
    eventually(lambda: model.open == 0)
    assert team.read(run)["status"] == "running"


def test_a_fan_out_wider_than_the_queue_takes_its_turns_and_calls_once_each(team, model):
    model.default = Reply("Done.", delay=0.3)
    asking = node("ask", "run_agent", {"agent": literal("helper")})
    run = team.start(fan_out(asking, 100), input={"items": list(range(100))})
    assert team.ended(run, minutes=2)["output"] == {"count": 100}
    assert (len(model.requests), model.most_open <= 8) == (100, True)
