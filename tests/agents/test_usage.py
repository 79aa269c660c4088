"""What model calls use and cost, and the budgets that limit them."""

import asyncio
import re
from datetime import timedelta
from itertools import count
from pathlib import Path

import pytest

from loopplan.agents.calls import Reply as Received
from loopplan.agents.calls import Tokens
from loopplan.agents.model_access import import_litellm
from loopplan.agents.prices import Prices
from loopplan.agents.replies import ReplyBuilder
from loopplan.agents.settings import AgentSettings, ModelEntry
from loopplan.base import clock
from loopplan.model.usage import ModelCallRecord, Spender
from loopplan.store import usage
from loopplan.store.retention import RetentionSettings, sweep
from loopplan.store.schema import open_database
from loopplan_client import Client
from tests.console.support import signed_in, text_of
from tests.support.deployment import eventually, ok, refusal, run_async
from tests.support.dialogue import Chat, add_classifier, add_facade
from tests.support.model_server import Reply, envelope
from tests.support.plans import Team, fan_out, node
from tests.support.query_plans import no_collection_scan
from tests.support.steps import compile_steps, source

LOOK = [("state_list", {})]
MANUAL = (Path(__file__).parents[2] / "docs/usage.md").read_text()
ASK = "steps:\n- {id: ask, callModel: {prompt: Hello, model: priced}}\n"


@pytest.fixture
def team(admin, deployment):
    add_facade(admin, model="priced", tools=["state_list"])
    with no_collection_scan(deployment):
        yield Team(admin)


def publish(team, text, name="p"):
    return ok(team.admin.put(f"/api/plans/{name}", content=source(text)))


def finished(team, text, **body):
    publish(team, text)
    return team.ended(team.start(**body))


def billed(model):
    """The provider's own log, at the prices of the model `priced`."""
    prompt, completion = map(sum, zip(*model.billed, strict=True))
    cost = (2 * prompt + 10 * completion) / 1e6
    return {"calls": len(model.requests), "promptTokens": prompt, "completionTokens": completion, "costUsd": cost}


def spent(admin, by, **period):
    return {row.pop("key"): row for row in ok(admin.get("/api/usage", params={"by": by, **period}))["items"]}


def in_store(deployment, work):
    async def opened():
        async with open_database(deployment.env["LOOPPLAN_MONGO_URI"]) as db:
            return await work(db)

    return run_async(opened())


def test_a_runs_usage_is_the_providers_log_with_children_and_failed_calls(team, model, deployment):
    sizes = count(1)
    model.default = lambda _: Reply("Fine.", usage=(100 * next(sizes), next(sizes)))
    model.script(
        Reply(status=429, headers={"Retry-After": "0"}),
        Reply(calls=LOOK, usage=(300, 7)),
        Reply("Looked.", usage=(400, 9)),
        Reply(status=500),
        Reply("Too lo", finish="length", usage=(50, 1000)),
    )
    publish(team, ASK, "leaf")
    publish(team, "steps:\n- {id: below, callPlan: {plan: leaf}}\n", "middle")
    run = finished(
        team,
        """
        steps:
        - {id: look, runAgent: {agent: helper}, retry: {maxAttempts: 2, backoff: PT0.1S}}
        - {id: broken, callModel: {prompt: Hello, model: priced}, on: {failed: [{continue: true}]}}
        - {id: long, callModel: {prompt: Hello, model: priced}, on: {failed: [{continue: true}]}}
        - id: each
          forEach: "{{ [1, 2, 3] }}"
          do: [{id: child, callPlan: {plan: middle}}]
        """,
    )
    run_id = run["runId"]
    assert (run["status"], run["usage"]["calls"], run["usage"]) == ("succeeded", 8, billed(model))
    assert {plan: row["calls"] for plan, row in spent(team.admin, "plan").items()} == {"p": 5, "leaf": 3}
    assert team.read(run_id)["usage"] == billed(model) == spent(team.admin, "model")["priced"]

    of_steps = {step["stepId"]: step["usage"] for step in team.all_of(f"/api/runs/{run_id}/steps") if step["usage"]}
    assert (of_steps["look"]["calls"], of_steps["each.1.child"]["calls"], len(of_steps)) == (3, 1, 6)
    calls = in_store(deployment, lambda db: usage.calls_of(db, run_id, "look"))
    assert [(call.outcome, call.prompt_tokens, call.cost_usd) for call in calls] == [
        ("model.rate_limited", 0, 0),
        ("completed", 300, 0.00067),
        ("completed", 400, 0.00089),
    ]


def test_a_runs_usage_is_in_the_command_the_client_and_the_page(team, model):
    model.default = Reply("Fine.", usage=(1500, 200))
    run = finished(team, "budget: {maxCostUsd: 5}\n" + ASK)["runId"]
    assert "1 model call, 1,500 prompt and 200 completion tokens, cost $0.005\n" in team.admin.cli("show", run).stdout
    with Client(team.admin.url, team.admin.key) as client:
        assert client.get_run(run).usage.cost_usd == 0.005
    page = text_of(signed_in(team.admin).get(f"/runs/{run}"))
    assert re.search(r"Tokens 1,700 Cost \$0.005 Budget: \$5.00 ask priced 1,500 in, 200 out", page), page


def test_someone_who_only_approves_is_not_shown_usage(team, model):
    publish(team, ASK + "- requestApproval: {assignee: ana, summary: Well}\n")
    team.item(team.ana, run := team.start())
    assert (ok(team.ana.get(f"/api/runs/{run}"))["usage"], team.read(run)["usage"]["calls"]) == (None, 1)
    assert "Model calls" not in text_of(signed_in(team.ana).get(f"/runs/{run}"))


def test_spending_includes_dialogues_and_wakes_and_an_unknown_price_is_null(team, model, deployment):
    admin, today = team.admin, clock.now().date()
    model.default = envelope({"code": "1"}, usage=(1000, 100))
    Chat(admin).stream()
    add_classifier(admin, model="listed")
    ok(admin.put("/api/state/entries/tasks/1/requests/r", json={"value": {"product": "tea"}}))
    assert finished(team, "steps:\n- callModel: {prompt: Hello, model: plain}\n")["usage"]["costUsd"] is None
    eventually(lambda: len(spent(admin, "model")) == 3)

    def costs(by, **period):
        return [(key, row["costUsd"]) for key, row in spent(admin, by, **period).items()]

    assert costs("model") == [("listed", 0.0035), ("priced", 0.003), ("plain", None)]
    assert costs("agent", since=today) == [("classifier", 0.0035), ("helper", 0.003), (None, None)]
    assert costs("plan") == [(None, 0.0065), ("p", None)]
    assert costs("day", until=clock.now().date())[-1] == (str(clock.now().date()), None)
    assert costs("model", until=today - timedelta(days=1)) == costs("day", since=today + timedelta(days=2)) == []
    assert spent(deployment.new_tenant(), "day") == {}
    assert refusal(team.ana.get("/api/usage")) == (403, "forbidden")
    assert refusal(admin.get("/api/usage?since=2030-01-02&until=2030-01-01")) == (422, "request.invalid")

    assert re.search(
        r"helper +1 +1,000 +100 +\$0.003\n\(no agent\) .* unknown", admin.cli("usage", "--by=agent").stdout
    )
    dashboard = text_of(signed_in(admin).get("/dashboard/agent-runtime"))
    assert "classifier 1 1.1k $0.0035" in dashboard and "3 3.3k at least $0.0065" in dashboard
    metrics = admin.get("/metrics").text
    assert f'loopplan_model_cost_usd_total{{model="priced",tenant="{admin.tenant}"}} 0.003' in metrics
    assert 'calls_total{model="plain"' in metrics and 'cost_usd_total{model="plain"' not in metrics


def test_a_call_that_is_written_again_and_added_up_by_several_counts_once(admin, deployment):
    record = ModelCallRecord(model="m", started_at=clock.now(), prompt_tokens=1, completion_tokens=0, cost_usd=0.1)
    ended = record.model_copy(update={"outcome": "completed", "completion_tokens": 2})
    run, spender = admin.tenant, Spender(admin.tenant, None, "p", admin.tenant, "s")

    async def work(db):
        for one in (ended, ended, record):
            await usage.save(db, [usage.CallWrite(f"{run}{n}", spender, (), one, one.started_at) for n in range(30)])
            *_, used = await asyncio.gather(usage.add_up(db), usage.add_up(db), usage.of_run(db, run))
            assert (used.calls, used.tokens, used.cost_usd) == (30, 90, 3)

    in_store(deployment, work)
    assert spent(admin, "model")["m"] == {"calls": 30, "promptTokens": 30, "completionTokens": 60, "costUsd": 3}


def test_retention_deletes_a_runs_calls_and_keeps_the_tenants_totals(team, model, deployment):
    run, db = finished(team, ASK)["runId"], deployment.mongo
    eventually(lambda: not db.runs.count_documents({"_id": run, "due": {"$exists": True}}))
    db.runs.update_one({"_id": run}, {"$set": {"endedAt": clock.now() - timedelta(days=10)}})
    in_store(deployment, lambda store: sweep(store, RetentionSettings(run_retention_days=9)))
    assert (db.model_calls.count_documents({"within": run}), db.run_usage.count_documents({"_id": run})) == (0, 0)
    assert spent(team.admin, "plan") == {"p": billed(model)}


def test_a_budget_stops_a_runaway_fan_out_within_the_calls_in_flight(team, model):
    model.default = Reply("More.", usage=(900, 100), delay=0.05)
    written = fan_out(node("ask", "call_model", {"prompt": "Again", "model": "priced"}), 200)
    run = team.ended(team.start(written | {"budget": {"maxTokens": 20_000}}, input={"items": list(range(200))}))
    assert run["error"]["cause"]["code"] == "budget.exceeded"
    in_flight = AgentSettings().tenant_concurrency * 4 // 5
    assert 20 <= len(model.requests) < 20 + in_flight


def test_a_parents_budget_covers_its_children_whatever_their_own(team, model):
    model.default = Reply("More.", usage=(0, 100_000))
    publish(team, "budget: {maxCostUsd: 100}\n" + ASK, "leaf")
    each = '- {forEach: "{{ [1, 2, 3, 4] }}", sequential: true, do: [{callPlan: {plan: leaf}}]}\n'
    run = finished(team, "budget: {maxCostUsd: 2}\nsteps:\n" + each)
    assert (len(model.requests), run["usage"]["costUsd"]) == (2, 2)
    assert 'the budget of the plan "p" is used up: maxCostUsd is $2.00' in run["error"]["message"]
    assert run["error"]["cause"]["code"] == "budget.exceeded"


def test_a_run_that_its_budget_stopped_is_resumed_on_a_larger_one_without_force(team, model):
    model.default = Reply("More.", usage=(900, 100))
    three = ASK + "- {id: again, callModel: {prompt: More, model: priced}}\n- {id: look, runAgent: {agent: helper}}\n"
    run_id = finished(team, "budget: {maxTokens: 1000}\n" + three)["runId"]
    for limit, calls, status in ((1000, 1, "failed"), (2000, 2, "failed"), (3000, 3, "succeeded")):
        version = publish(team, f"budget: {{maxTokens: {limit}}}\n{three}")["version"]
        ok(team.admin.post(f"/api/runs/{run_id}/resume", json={"version": version}))
        run = team.ended(run_id)
        assert (run["status"], len(model.requests), run["usage"]) == (status, calls, billed(model))


def test_a_limit_in_dollars_refuses_a_model_with_no_price_before_any_call(team, model, deployment):
    run = finished(team, "budget: {maxCostUsd: 2}\nsteps:\n- callModel: {prompt: Hello, model: plain}\n")
    assert (run["error"]["cause"]["code"], run["usage"]["calls"], model.requests) == ("budget.price_unknown", 0, [])
    [attempt] = deployment.mongo.attempts.find({"job.runId": run["runId"]})
    assert "ifInterrupted" not in attempt


def test_an_agent_that_a_budget_stopped_goes_on_under_a_larger_one_and_repeats_no_call(team, model):
    model.script(Reply(calls=LOOK, usage=(900, 100)), Reply("Looked."))
    look = "steps:\n- {id: look, runAgent: {agent: helper}}\n"
    run = finished(team, "budget: {maxTokens: 1000}\n" + look)
    assert (run["error"]["cause"]["code"], len(model.requests)) == ("budget.exceeded", 1)

    run_id, version = run["runId"], publish(team, "budget: {maxTokens: 2000}\n" + look)["version"]
    ok(team.admin.post(f"/api/runs/{run_id}/resume", json={"version": version}))
    assert (team.ended(run_id)["status"], len(model.requests)) == ("succeeded", 2)
    assert (model.requests[1]["messages"][-1]["role"], team.read(run_id)["usage"]) == ("tool", billed(model))


@pytest.mark.parametrize(
    "budget", ["{}", "5", "{maxTokens: 0}", "{maxTokens: 1.5}", "{maxCostUsd: -1}", "{maxCostUsd: $5}", "{maxCost: 5}"]
)
def test_a_budget_that_sets_no_sound_limit_does_not_compile(budget):
    compiled = compile_steps(f"budget: {budget}\n{ASK}")
    assert (compiled.plan, {found.line for found in compiled.diagnostics}) == (None, {3})


@pytest.mark.parametrize("name", ["anthropic/claude-opus-99", "fireworks_ai/none", "ollama_chat/llama3", "openai/none"])
def test_a_price_that_litellm_lacks_or_gives_as_zero_is_unknown(name):
    assert Prices(import_litellm([]), ModelEntry(model=name)).cost(Tokens(10, 10)) is None


def test_cached_tokens_cost_what_the_table_says():
    reply, reported = Received(), {"prompt_tokens": 1000, "prompt_tokens_details": {"cached_tokens": 800}}
    ReplyBuilder(reply).add({"usage": reported})
    assert Prices(import_litellm([]), ModelEntry(model="openai/gpt-4o")).cost(reply.reported) == 0.0015


def test_the_manuals_prices_are_read(tmp_path, monkeypatch):
    (tmp_path / "loopplan.toml").write_text(re.search(r"```toml\n(.*?)```", MANUAL, re.DOTALL)[1])
    monkeypatch.setenv("LOOPPLAN_CONFIG", str(tmp_path / "loopplan.toml"))
    monkeypatch.setenv("LOOPPLAN_MODEL", "ollama_chat/llama3")
    monkeypatch.setenv("LOOPPLAN_MODEL_PRICE", re.search(r"LOOPPLAN_MODEL_PRICE='(.*?)'", MANUAL)[1])
    entries = AgentSettings.load().entries()
    costs = {name: Prices(import_litellm([]), entry).cost(Tokens(10**6, 10**6)) for name, entry in entries.items()}
    assert costs == {"ollama_chat/llama3": 0, "in-house": 0.8}
