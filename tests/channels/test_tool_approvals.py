"""An agent's tool call that waits for a person, and an agent that goes on from its last call."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from loopplan.cli.stack.daemon import accepts, free_port
from tests.approvals.support import Office, steps
from tests.channels import stock_server
from tests.console.support import node_states, signed_in
from tests.state.support import put, result_of, subscribe
from tests.support.deployment import eventually, ok, refusal
from tests.support.dialogue import Chat, add_facade
from tests.support.model_server import Reply, envelope
from tests.support.plans import callback, edge, plan, ref

EXAMPLE = Path(__file__).parents[2] / "examples/rollback"
FIX = {"id": "fix", "runAgent": {"agent": "clerk"}}
PLAN = steps(FIX, {"return": {"text": "{{ steps.fix.text }}"}})
COUNT = ("stock__count", {"sku": "A-1"})


def write_off(sku):
    return "stock__write_off", {"sku": sku}


def gated(**approval):
    return ["stock.count", {"name": "stock.write_off", "approval": approval or {"assignee": "ana"}}]


def told(request):
    return [json.loads(message["content"]) for message in request["messages"] if message["role"] == "tool"]


def each(*items, **more):
    """One agent at a time, which is given its item."""
    body = [FIX | {"with": {"sku": "{{ item }}"}} | more]
    return {"id": "each", "forEach": list(items), "maxConcurrency": 1, "do": body}


def write_off_the_input(body):
    sku = json.loads(body["messages"][1]["content"])["sku"]
    return Reply("Done.") if told(body) else Reply(calls=[write_off(sku)])


class Desk(Office):
    def clerk(self, **approval):
        add_facade(self.admin, "clerk", tools=gated(**approval))

    def steps(self, run):
        return {step["stepId"]: step for step in self.all_of(f"/api/runs/{run}/steps")}

    def outcomes(self, run, step="fix"):
        return [call["outcome"] for call in self.steps(run)[step]["toolCalls"]]

    def asked(self, run, count=1):
        """The ids of the approvals that wait, once there are so many."""

        def read():
            found = [step["stepId"] for step in self.read(run)["waiting"] if step["kind"] == "approval"]
            return len(found) == count and found

        return eventually(read)

    def resume(self, run, **body):
        return self.admin.post(f"/api/runs/{run}/resume", json=body)


@pytest.fixture
def desk(admin):
    made = Desk(admin)
    made.clerk()
    return made


@pytest.fixture
def written_off():
    stock_server.written_off.clear()
    stock_server.may_answer.clear()
    yield stock_server.written_off
    stock_server.may_answer.set()


def test_two_calls_in_one_reply_are_decided_separately_and_the_rejected_one_never_runs(desk, model, written_off):
    model.script(Reply(calls=[COUNT, write_off("A"), write_off("B"), ("stock__write_off", "{")]), Reply("Done."))
    run = desk.open(PLAN)
    assert desk.asked(run, 2) == ["fix:2", "fix:3"]
    item = desk.item(desk.ana, run)
    assert item["input"] == {"tool": "stock.write_off", "arguments": {"sku": "A"}}
    assert item["text"] == "clerk asks to call stock.write_off"
    assert refusal(desk.decide(run, "fix:2", by=desk.ben))[0] in (403, 404)
    ok(desk.decide(run, "fix:2", "rejected", comment="We can still sell it"))
    assert desk.outcomes(run) == ["completed", "rejected", "waiting", "pending"] and not written_off
    ok(desk.decide(run, "fix:3"))

    assert (desk.output(run), written_off, len(model.requests)) == ({"text": "Done."}, ["B"], 2)
    _, rejected, approved, _ = told(model.requests[1])
    assert "ana rejected" in rejected["error"] and "We can still sell it" in rejected["error"]
    assert approved == {"result": "B is written off"}
    fix = desk.steps(run)["fix"]
    assert [(call["arguments"], call["outcome"], call["approvedBy"]) for call in fix["toolCalls"]] == [
        ({"sku": "A-1"}, "completed", []),
        ({"sku": "A"}, "rejected", []),
        ({"sku": "B"}, "completed", ["ana"]),
        (None, "failed", []),
    ]
    assert fix["attempts"] == 1
    console = signed_in(desk.admin)
    assert "Rejected by ana Open the approval We can still sell it" in console.read(f"/runs/{run}/steps/fix")
    assert node_states(console.get(f"/runs/{run}"))["fix"] == "completed"
    assert "fix:2 Rejected" in console.read(f"/runs/{run}/steps?nodeId=fix")


def test_a_group_can_approve_with_a_reassigned_seat_and_a_delegate(desk, model, written_off):
    desk.clerk(candidates={"scope": "finance"}, quorum=2)
    model.script(Reply(calls=[write_off("A")]), Reply("Done."))
    run = desk.open(PLAN)
    assert desk.inbox(desk.sam) == []
    ok(desk.admin.post(f"/api/runs/{run}/steps/fix:1/reassign", json={"from": "ben", "to": "dee"}))
    ok(desk.decide(run, "fix:1", by=desk.dee))
    assert desk.outcomes(run) == ["waiting"]
    eve = desk.admin.member("eve")
    desk.away("cy", "eve")
    ok(desk.decide(run, "fix:1", by=eve))
    assert (desk.output(run), written_off) == ({"text": "Done."}, ["A"])
    assert sorted(desk.steps(run)["fix"]["toolCalls"][0]["approvedBy"]) == ["dee", "eve"]


def test_the_model_is_told_of_a_timeout_and_the_wait_costs_it_no_deadline(desk, model, written_off):
    approval = {"managerOf": "{{ run.startedBy }}", "escalate": {"after": "PT0.2S", "to": "manager"}, "timeout": "PT3S"}
    add_facade(desk.admin, "clerk", tools=gated(**approval), budget={"deadlineMs": 2900})
    model.script(Reply(calls=[write_off("A")]), Reply("Nobody answered."))
    run = desk.start(PLAN, by=desk.sam)
    assert (desk.output(run), written_off) == ({"text": "Nobody answered."}, [])
    assert "in time" in told(model.requests[1])[0]["error"] and desk.outcomes(run) == ["timed_out"]
    assert [event["to"] for event in desk.of_type(run, "approval.escalated")] == ["dee"]
    assert refusal(desk.decide(run, "fix:1")) == (410, "step.fenced")


def test_a_facade_that_responds_to_a_callback_waits_too(desk, model, written_off):
    ok(desk.admin.put("/api/scopes/ops", json={"agents": ["clerk"]}))
    model.script(Reply(calls=[write_off("A")]), envelope({"result": "gone"}))
    edges = [edge("ask.completed > done", result=ref("output.result"))]
    run = desk.open(plan([callback("ask", "clerk")], edges, output={"result": {"type": "string"}}))
    assert not written_off
    desk.approve(run)
    assert (desk.output(run), written_off) == ({"result": "gone"}, ["A"])


def test_a_dialogue_and_a_wake_are_not_offered_the_tool(desk, model, written_off):
    subscribe(desk.admin, profile={"tools": gated()})
    add_facade(desk.admin, tools=gated())
    model.script(Reply(calls=[write_off("A")]), envelope({"code": "1"}), Reply(calls=[write_off("B")]))
    result_of(desk.admin, ok(put(desk.admin, "/tasks/1/requests/a")))
    ok(Chat(desk.admin).send())
    assert {tool["function"]["name"] for body in model.requests for tool in body["tools"]} == {"stock__count"}
    assert (len(model.requests), written_off) == (4, [])


def test_a_run_of_an_earlier_engine_is_not_offered_the_tool(desk, model, deployment):
    run = desk.open(steps({"id": "go", "requestApproval": {"assignee": "ana", "summary": "Go?"}}, FIX))
    deployment.mongo.runs.update_one({"_id": run}, {"$unset": {"keepsRecords": 1}})
    desk.approve(run)
    desk.output(run)
    assert [tool["function"]["name"] for tool in model.requests[0]["tools"]] == ["stock__count"]


def test_if_nobody_can_be_asked_the_step_fails_and_a_resume_asks_again(desk, model, written_off):
    count = {"name": "stock.count", "approval": {"assignee": "ana"}}
    add_facade(desk.admin, "clerk", tools=[count, gated(assignee="zoe")[1]])
    model.script(Reply(calls=[write_off("A"), COUNT]), Reply("Done."))
    run = desk.start(PLAN)
    assert desk.ended(run)["error"]["code"] == "approval.assignee_unresolved"
    assert desk.inbox(desk.ana) == [] and desk.outcomes(run) == ["not_run", "not_run"]
    desk.clerk()
    ok(desk.resume(run))
    desk.approve(run)
    assert (desk.output(run), written_off, len(model.requests)) == ({"text": "Done."}, ["A"], 2)
    assert desk.outcomes(run) == ["completed", "completed"]


def test_a_cancelled_run_withdraws_the_approval_and_a_resume_keeps_its_votes(desk, model, written_off):
    desk.clerk(candidates={"members": ["ana", "ben"]}, quorum=2)
    model.script(Reply(calls=[write_off("A")]), Reply("Done."))
    run = desk.open(PLAN)
    desk.approve(run)
    ok(desk.admin.post(f"/api/runs/{run}/cancel"))
    assert refusal(desk.decide(run, "fix:1", by=desk.ben)) == (410, "step.fenced")
    ok(desk.resume(run))
    ok(desk.decide(run, desk.item(desk.ben, run)["stepId"], by=desk.ben))
    assert (desk.output(run), written_off, len(model.requests)) == ({"text": "Done."}, ["A"], 2)


def test_a_resume_repeats_only_the_call_that_failed_and_a_changed_step_asks_anew(desk, model, written_off):
    model.script(Reply(calls=[write_off("A")]), Reply(status=400), Reply(status=400))
    run = desk.open(PLAN)
    desk.approve(run)
    assert desk.ended(run)["status"] == "failed"
    ok(desk.resume(run))
    assert desk.ended(run)["status"] == "failed"
    assert written_off == ["A"] and model.requests[2]["messages"] == model.requests[1]["messages"]

    model.script(Reply(calls=[write_off("A")]), Reply("Done."))
    desk.publish(steps(FIX | {"with": {"hint": "Try harder"}}))
    assert refusal(desk.resume(run, version=2)) == (409, "run.force_required")
    ok(desk.resume(run, version=2, force=True))
    assert (desk.asked(run), written_off) == (["fix@2:1"], ["A"])
    desk.approve(run)
    desk.output(run)
    assert written_off == ["A", "A"]


def test_waiting_agents_hold_no_place_in_their_loop_and_keep_their_approvals_in_a_migration(desk, model, written_off):
    model.default = write_off_the_input
    run = desk.open(steps(each("A", "B", "C"), {"return": {"on": 1}}))
    assert desk.asked(run, 3) == [f"each.{item}.fix:1" for item in range(3)]
    ok(desk.decide(run, "each.2.fix:1"))
    eventually(lambda: desk.steps(run)["each.2.fix"]["status"] == "completed")
    desk.publish(steps(each("A", "B", "C"), {"return": {"on": 2}}))
    moved = ok(desk.admin.post(f"/api/runs/{run}/migrate", json={"version": 2}))
    assert (moved["outcome"], moved["redone"], desk.of_type(run, "step.fenced")) == ("applied", [], [])
    model.default = Reply("Done.", delay=0.3)
    for item in (1, 0):
        ok(desk.decide(run, f"each.{item}.fix:1"))
    assert (desk.output(run), written_off) == ({"on": 2}, ["C", "B", "A"])
    assert (len(model.requests), model.most_open) == (6, 1)


def test_an_item_that_overtook_a_waiting_agent_is_undone(desk, model, written_off):
    model.default = write_off_the_input
    undo = {"callTool": {"tool": "stock.write_off", "arguments": {"sku": "not {{ item }}"}}}
    run = desk.open(steps(each("A", "B", undo=undo)))
    ok(desk.decide(run, desk.asked(run, 2)[1]))
    eventually(lambda: desk.steps(run)["each.1.fix"]["status"] == "completed")
    ok(desk.admin.post(f"/api/runs/{run}/cancel"))
    assert (desk.ended(run)["status"], written_off) == ("cancelled", ["B", "not B"])


@pytest.mark.parametrize(
    ("tools", "words"),
    [
        ([{"name": "stock.count"}], "approval"),
        ([{"name": "stock.count", "approval": {}}], "exactly one of"),
        ([7], "string"),
        (gated(assignee="{{ input.who }}"), "the only placeholder"),
        (gated(assignee="ana", quorum=2), "only with `candidates`"),
        (gated(candidates={"members": ["ana"]}, quorum=2), "fewer are listed"),
        (gated(assignee="ana", form={"a": "string"}), "form"),
        (gated(assignee="ana", timeout="soon"), "duration"),
        ([*gated(), "stock.write_off"], "only once"),
    ],
)
def test_a_mistake_in_an_approval_is_named(admin, tools, words):
    response = admin.put("/api/agents/clerk", json={"tools": tools})
    assert response.status_code == 422 and words in response.text


@pytest.fixture
def ops_server():
    command = [sys.executable, EXAMPLE / "ops_server.py", str(port := free_port())]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            process.port = port
            yield process
        finally:
            process.kill()


def test_after_every_worker_is_killed_only_a_call_in_flight_is_in_doubt(
    deploy, deployment, ops_server, model, written_off, hold, tmp_path
):
    """One kill serves three runs, because noticing it takes ten seconds."""
    config = tmp_path / "loopplan.toml"
    servers = {"ops": f"http://127.0.0.1:{ops_server.port}", "stock": deployment.stock_url}
    config.write_text("".join(f'[mcp_servers.{name}]\nurl = "{url}/mcp"\n' for name, url in servers.items()))
    own = deploy(model.env() | {"LOOPPLAN_CONFIG": str(config), "LOOPPLAN_AGENT_LEASE_SECONDS": "4"}).start()
    desk = Desk(own.new_tenant())
    desk.clerk()
    applied = desk.admin.cli("apply", EXAMPLE)
    assert "ops.rollback needs approval, so it is offered only in a plan's step" in applied.stdout, applied
    eventually(lambda: accepts(ops_server.port))

    rollback = {"service": "checkout", "version": "v41"}
    model.script(Reply(calls=[("ops__status", {"service": "checkout"})]), Reply(calls=[("ops__rollback", rollback)]))
    waiting = desk.start(name="rollback", input={"alert": "checkout has been failing since v42"})
    assert desk.item(desk.ana, waiting)["input"] == {"tool": "ops.rollback", "arguments": rollback}
    model.script(Reply(calls=[write_off("A")]), Reply("Lost.", hold=hold))
    in_model_call = desk.open(PLAN)
    desk.approve(in_model_call)
    eventually(lambda: len(model.requests) == 4)
    model.script(Reply(calls=[write_off("slow")]))
    in_tool_call = desk.open(PLAN)
    desk.approve(in_tool_call)
    eventually(lambda: "slow" in written_off)

    own.worker.stop(signal.SIGKILL)
    own.start_worker()
    model.default = Reply("Done.")
    desk.approve(waiting)
    assert (desk.output(waiting), len(model.requests)) == ({"report": "Done."}, 6)
    ops_server.kill()
    assert ops_server.stdout.read().splitlines() == ["rolled checkout back to v41"]

    for run in (in_model_call, in_tool_call):
        assert desk.ended(run)["error"]["code"] == "agent.interrupted"
        assert refusal(desk.resume(run)) == (409, "run.force_required")
        ok(desk.resume(run, force=True))
        assert desk.output(run) == {"text": "Done."}
    assert (written_off, len(model.requests)) == (["A", "slow"], 8)
    assert model.requests[6]["messages"] == model.requests[3]["messages"]
    assert "may or may not have acted" in told(model.requests[7])[0]["error"]
    assert desk.outcomes(in_tool_call) == ["interrupted"]
