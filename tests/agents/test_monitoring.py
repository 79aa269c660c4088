from concurrent.futures import ThreadPoolExecutor

from tests.support.deployment import User, eventually, ok, refusal
from tests.support.dialogue import Chat, add_classifier, add_facade
from tests.support.model_server import Reply, envelope

RUNTIME = "/api/agent-runtime"


def metrics(admin):
    return ok(admin.get(f"{RUNTIME}/metrics"))


def test_a_wake_in_a_separate_worker_shows_in_the_apis_metrics(admin, model, hold):
    add_classifier(admin)
    model.default = envelope({"code": "1"}, hold=hold)
    ok(admin.put("/api/state/entries/tasks/1/requests/r", json={"value": {"product": "tea"}}))
    eventually(lambda: model.open)
    assert (metrics(admin)["inFlight"], metrics(admin)["runs"]) == (1, 0)
    hold.set()
    eventually(lambda: (now := metrics(admin))["runs"] and not now["inFlight"])
    now = metrics(admin)
    assert (now["runs"], now["success"], now["tokens"], now["stopReasons"]["completed"]) == (1, 1, 30, 1)
    assert now["throughput"] > 0
    assert now["memory"]["processes"] >= 2 and now["memory"]["rssBytes"] > 50_000_000


def test_figures_are_a_tenants_own_and_a_reset_keeps_the_history(admin, deployment, model):
    add_facade(admin)
    chat = Chat(admin)
    model.script(Reply("Slow", delay=0.3), Reply(status=500))
    for _ in range(3):
        chat.send()
    now = metrics(admin)
    assert (now["runs"], now["success"], now["failure"]) == (3, 2, 1)
    assert 0 < now["latencyMs"]["p50"] <= now["latencyMs"]["p95"] <= now["latencyMs"]["p99"] > 280
    assert metrics(deployment.new_tenant())["runs"] == 0
    assert ok(admin.post(f"{RUNTIME}/metrics/reset"))["runs"] == 0
    minutes = ok(admin.get(f"{RUNTIME}/history?minutes=5"))["items"]
    assert (len(minutes), sum(minute["runs"] for minute in minutes)) == (5, 3)


def test_the_benchmark_spends_no_tokens_and_stays_out_of_the_figures(admin, model):
    result = ok(admin.post(f"{RUNTIME}/benchmark"))
    assert (result["runs"], result["success"], result["tokens"]) == (1000, 1000, 0)
    assert (model.requests, metrics(admin)["runs"]) == ([], 0)


def test_one_benchmark_runs_at_a_time_over_all_processes(admin, deployment, strict_api):
    there = User(strict_api.url, admin.key)
    ok(there.post(f"{RUNTIME}/benchmark", json={"runs": 1}))
    with ThreadPoolExecutor(1) as thread:
        long = thread.submit(admin.post, f"{RUNTIME}/benchmark", json={"runs": 100_000})
        eventually(lambda: deployment.mongo.leases.find_one({"held.subject": "benchmark"}), every=0.01)
        assert refusal(there.post(f"{RUNTIME}/benchmark")) == (409, "benchmark.running")
    assert ok(long.result())["runs"] == 100_000


def test_monitoring_is_for_admins(admin):
    ana = admin.member("ana")
    answers = [ana.get(f"{RUNTIME}/metrics"), ana.get(f"{RUNTIME}/history")]
    answers += [ana.post(f"{RUNTIME}/benchmark"), ana.post(f"{RUNTIME}/metrics/reset")]
    assert set(map(refusal, answers)) == {(403, "forbidden")}
