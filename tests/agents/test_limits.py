"""The limits on runs at a time, over several processes."""

import signal
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

from tests.support.deployment import User, eventually, ok, refusal
from tests.support.dialogue import Chat, add_classifier, add_facade
from tests.support.model_server import Reply, envelope


def in_flight(admin):
    return ok(admin.get("/api/agent-runtime/metrics"))["inFlight"]


def test_two_processes_together_admit_ten_turns_and_a_killed_ones_slots_come_back(admin, deployment, model, hold):
    add_facade(admin)
    other = deployment.start_api(env={"LOOPPLAN_AGENT_LEASE_SECONDS": "5"})
    there = User(other.url, admin.key)
    Chat(there).say()
    model.default = Reply(hold=hold)
    # At most 8 of the 10 can be in either process.
    chats = [Chat(user) for user in (admin, there) * 8]
    with ThreadPoolExecutor(32) as threads:
        try:
            turns = [threads.submit(chat.send) for chat in chats]
            eventually(lambda: sum(turn.done() for turn in turns) == 6 and model.open == 10)
            refused = [turn.result() for turn in turns if turn.done()]
            assert {(*refusal(r), r.headers["Retry-After"]) for r in refused} == {(429, "agent_runtime_busy", "1")}
            held_here = sum(not turn.done() for turn in turns[::2])
            first = min(lease["until"] for lease in deployment.mongo.leases.find_one(admin.tenant)["held"])
            eventually(lambda: datetime.now(UTC) > first)
            assert in_flight(admin) == 10, "a lease ran out while its holder lived"
            other.stop(signal.SIGKILL)
            eventually(lambda: in_flight(admin) == held_here)
            more = [threads.submit(Chat(admin).send) for _ in range(10 - held_here)]
            eventually(lambda: model.open == 10)
        finally:
            hold.set()
    assert all(turn.result().is_success for turn in more)
    assert model.most_open == 10


def test_a_tenant_has_twenty_turns_over_all_its_agents_and_holds_up_no_other(admin, deployment, model, hold):
    neighbour = deployment.new_tenant()
    add_facade(neighbour)
    for name in "abc":
        add_facade(admin, name)
    model.script(*[Reply(hold=hold)] * 20)
    with ThreadPoolExecutor(20) as threads:
        try:
            turns = [threads.submit(Chat(admin, name).send) for name in "ab" * 10]
            eventually(lambda: model.open == 20)
            assert refusal(Chat(admin, "c").send()) == (429, "agent_runtime_busy")
            Chat(neighbour).say()
        finally:
            hold.set()
    assert all(turn.result().is_success for turn in turns)


def test_wakes_queue_for_four_fifths_of_the_slots_and_leave_room_for_dialogue(admin, model, hold):
    add_classifier(admin)
    model.default = lambda body: envelope({"code": "1"}, hold=hold) if "response_format" in body else Reply("Hi")
    writes = [{"path": f"/tasks/{n}/requests/r", "value": {"product": str(n)}} for n in range(12)]
    events = ok(admin.post("/api/state/batch", json={"writes": writes}))["items"]
    eventually(lambda: model.open == 8)
    assert Chat(admin, "classifier").say()["response"] == "Hi"
    assert model.open == 8
    hold.set()
    for n, event in enumerate(events):
        ok(admin.get(f"/api/state/entries/tasks/{n}/agents/classifier/results/{event['eventId']}?wait=60"))
    assert (len(model.requests), model.most_open) == (13, 9)
