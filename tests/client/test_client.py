"""The typed client against the real API."""

import json
import os
import subprocess
import sys
from datetime import date
from itertools import islice

import pytest
from pydantic import BaseModel

from loopplan.cli.stack.daemon import free_port
from loopplan_client import Client, LoopplanError
from tests.client.plans import one_step
from tests.support.deployment import LOOPPLAN, ok
from tests.support.plans import review


class Order(BaseModel):
    order: str


def error_of(call, *arguments, **options):
    with pytest.raises(LoopplanError) as raised:
        call(*arguments, **options)
    return raised.value.status, raised.value.code


def test_a_run_from_start_to_end(team, client_of):
    team.publish(review())
    ana, bot = client_of(team.ana), client_of(team.bot)
    run = ana.start_run("p")
    [approval] = ana.inbox(wait=30)
    assert [step.assignee for step in ana.get_run(run).waiting] == ["ana"]
    assert ana.decide(run, approval.step_id, "approved", comment="Fine") == "applied"
    [work] = bot.claim(wait=30)
    assert bot.heartbeat(run, work.step_id, work.claim_id).claim_id == work.claim_id
    assert bot.call_back(run, work.step_id, {"result": "好"}) == "applied"
    ended = ana.wait_for_run(run)
    assert (ended.status, ended.output, ended.started_by.id) == ("succeeded", {"result": "好"}, "ana")


def test_an_items_token_is_not_printed(team, client_of):
    team.start(one_step())
    [item] = client_of(team.bot).inbox(wait=30)
    assert item.token not in repr(item)


def test_waiting_gives_up_at_its_timeout(team, client_of):
    with pytest.raises(TimeoutError):
        client_of(team.ana).wait_for_run(team.start(one_step(), by=team.ana), timeout=0.1)


def test_a_cancelled_run_can_be_run_again(team, client_of):
    team.publish(one_step())
    ana = client_of(team.ana)
    run = ana.start_run("p", Order(order="o-7"))
    assert ana.cancel_run(run).error.code == "run.cancelled"
    again = ana.get_run(ana.rerun(run, force=True))
    assert (again.rerun_of, again.input) == (run, {"order": "o-7"})


def test_a_run_is_inspected_resumed_and_migrated(team, client_of):
    admin, run = client_of(team.admin), team.start(review())
    team.item(team.ana, run)
    admin.cancel_run(run)
    [step] = admin.steps(run, status="fenced", node_id="approve")
    assert (step.step_id, step.request["text"], step.error.code) == ("approve", "May we?", "run.cancelled")
    assert admin.resume(run, dry_run=True).status == "cancelled" and admin.resume(run).redone == ["approve"]
    team.item(team.ana, run)
    team.publish(review("PT1S"))
    assert admin.migrate(run, 2, dry_run=True).outcome is None
    assert (admin.migrate(run, 2).outcome, admin.get_run(run).version) == ("applied", 2)


def test_a_list_follows_its_pages(team, client_of):
    team.publish(one_step())
    ana = client_of(team.ana)
    runs = [ana.start_run("p") for _ in range(5)]
    assert [run.run_id for run in ana.list_runs(plan="p", page_size=2)] == runs[::-1]


def test_a_refusal_has_its_status_code_and_details(team, client_of):
    team.publish(one_step())
    with pytest.raises(LoopplanError) as raised:
        client_of(team.ana).start_run("p", {"order": 7})
    assert (raised.value.status, raised.value.code, len(raised.value.details)) == (422, "run.input_invalid", 1)


def test_the_callers_own_idempotency_key_gives_the_same_run(team, client_of):
    team.publish(one_step())
    first, second = (client_of(team.ana).start_run("p", idempotency_key="订单 7") for _ in range(2))
    assert first == second


def test_state_is_written_read_and_listed(team, client_of):
    ana, path = client_of(team.ana), "/tasks/1/订单/v1.2"
    assert ana.read_state(path) is None
    assert ana.write_state(path, {"due": date(2030, 1, 2)}, expected_version=0).version == 1
    assert ana.read_state(path).value == {"due": "2030-01-02"}
    assert error_of(ana.write_state, path, 2, expected_version=0)[0] == 409
    assert [entry.path for entry in ana.list_state("/tasks/1")] == [path]


def test_a_start_whose_reply_is_lost_makes_one_run(team, client_of, proxy):
    team.publish(one_step())
    proxy.faults["runs"] = ["lost", "lost"]
    run = client_of(team.ana, proxy.url).start_run("p")
    assert proxy.seen == ["runs"] * 3
    assert [found["runId"] for found in ok(team.ana.get("/api/runs"))["items"]] == [run]


def test_a_write_whose_reply_is_lost_makes_one_version(team, client_of, proxy):
    proxy.faults["note"] = ["lost"]
    assert client_of(team.ana, proxy.url).write_state("/tasks/1/note", "a", expected_version=0).version == 1


def test_an_answer_whose_reply_is_lost_is_replayed(team, client_of, proxy):
    run = team.start(review())
    team.item(team.ana, run)
    proxy.faults["decision"] = ["lost"]
    assert client_of(team.ana, proxy.url).decide(run, "approve", "approved") == "replayed"


def test_a_write_without_a_key_is_not_repeated_if_it_may_have_happened(team, client_of, proxy):
    run = team.start(one_step())
    proxy.faults = {"cancel": ["lost"], "claim": ["lost"]}
    assert error_of(client_of(team.bot, proxy.url).claim) == (503, "server.unreachable")
    assert error_of(client_of(team.admin, proxy.url).cancel_run, run) == (503, "server.unreachable")
    assert proxy.seen == ["claim", "cancel"]


def test_a_write_without_a_key_is_repeated_if_the_server_did_nothing(team, client_of, proxy):
    proxy.faults["cancel"] = ["overloaded"]
    assert client_of(team.admin, proxy.url).cancel_run(team.start(one_step())).status == "cancelled"


def test_a_refusal_is_not_retried(team, client_of, proxy):
    assert error_of(client_of(team.ana, proxy.url).get_run, "missing") == (404, "not_found")
    assert proxy.seen == ["missing"]


def test_retries_end_if_the_server_stays_away():
    with Client(f"http://127.0.0.1:{free_port()}", "key", retry_seconds=0.3) as client:
        assert error_of(client.get_run, "any") == (503, "server.unreachable")


def test_a_runs_stream_resumes_after_each_break_and_ends_with_the_run(team, client_of, proxy):
    run = team.start(one_step(), by=team.ana)
    team.item(team.bot, run)
    ana, followed = client_of(team.ana, proxy.url), []
    for event in ana.follow_run(run):
        if not followed:
            team.work(run)
        followed.append(event)
    assert proxy.seen.count("events") > len(followed) > 2
    assert followed == list(ana.list_events(run))


def test_a_state_stream_resumes_after_each_break(team, client_of, proxy):
    ana, values = client_of(team.ana, proxy.url), ["a", "b\u2028c", "d", "e"]
    first, *_ = [ana.write_state("/tasks/1/note", value) for value in values]
    assert [event.value for event in islice(ana.follow_state("/tasks/1", after=first.seq), 3)] == values[1:]


def test_a_client_without_an_address_says_what_to_set(monkeypatch):
    monkeypatch.delenv("LOOPPLAN_URL", raising=False)
    with pytest.raises(ValueError, match="LOOPPLAN_URL"):
        Client()


def imports_of(words, env):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", LOOPPLAN, *words], env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-2000:]
    return {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


def test_a_command_makes_its_request_without_the_clients_models(admin):
    imported = imports_of(["runs"], os.environ | {"LOOPPLAN_URL": admin.url, "LOOPPLAN_API_KEY": admin.key})
    assert "loopplan_client.transport" in imported and "loopplan_client.models" not in imported


def test_validate_does_not_import_httpx(tmp_path):
    (tmp_path / "p.json").write_text(json.dumps(one_step()))
    assert "httpx" not in imports_of(["validate", tmp_path / "p.json"], os.environ)
