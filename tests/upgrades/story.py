"""What is done to make a recording: something of every kind, finished and open."""

import threading

from tests.connections.support import connect, request, retries, using
from tests.state.plans import PRODUCT, read_state, write_state
from tests.state.support import REQUEST, error_of, put, result_of
from tests.support.deployment import eventually, ok
from tests.support.dialogue import Chat, add_classifier
from tests.support.model_server import Reply, envelope
from tests.support.plans import (
    COUNT,
    TEXT,
    approval,
    callback,
    edge,
    fan_out,
    literal,
    message,
    node,
    plan,
    race,
    ref,
    review,
    wait,
)
from tests.support.temporal import send_signal, temporal

LARGE = "A product with a long description. " * 3000
"""Too large for a history, so it is kept by reference."""
TOKEN = "a-token-for-the-recording"
STEP_LIST = """
apiVersion: loop.plan/v1
kind: PlanVersion
input: {items: [integer]}
state: {refused: {type: array, items: {type: integer}, default: []}}
steps:
  - id: each
    forEach: "{{ input.items }}"
    do:
      - id: approve
        if: item > 1
        requestApproval: {assignee: ana, summary: "Accept {{ item }}?"}
        with: {position: "{{ index }}"}
        on:
          rejected:
            - setVariable: {refused: "{{ state.refused + [item] }}"}
            - continue: true
    result: "{{ has(steps.approve) }}"
  - id: both
    parallel:
      told:
        - notify: {to: admin, text: "{{ size(state.refused) }} refused"}
      rested:
        - {id: twice, repeat: [{wait: PT0.05S}], until: index == 1, max: 3}
  - id: late
    wait: P3650D
    timeout: PT0.5S
    on: {timed_out: [{continue: true}]}
  - return: {approved: "{{ steps.each.results }}", passes: "{{ steps.twice.passes }}", inTime: "{{ has(steps.late) }}"}
"""


def tasks():
    """The nodes that `review`, `race` and `fan_out` do not have."""
    return plan(
        [
            node("check", "condition", {"cases": [{"port": "given", "when": "plan.input.product != ''"}]}),
            write_state("/stock/1", literal(REQUEST)),
            read_state("/stock/1", {"product": TEXT}),
            node("agent", "run_agent", {"agent": literal("classifier")}),
            node("model", "call_model", {"prompt": "Say hello."}),
            node("call", "call_plan", {"plan": "child"}),
            node("twice", "loop", {"maxIterations": 2}),
            message("tell"),
        ],
        [
            *("check.given > write", "check.default > failure", "write.completed > read", "read.completed > agent"),
            *("agent.completed > model", "model.completed > call", "call.completed > twice", "twice.body > tell"),
            "tell.completed > twice.next",
            edge("twice.exhausted > done", product=ref("plan.input.product")),
        ],
        input={"product": TEXT},
        output={"product": TEXT},
    )


def long_loop(passes):
    nodes = [node("again", "loop", {"maxIterations": passes}), callback("ask"), wait("rest", "PT0.05S")]
    edges = ["again.body > ask", "ask.completed > rest", "rest.completed > again.next", "again.exhausted > done"]
    return plan(nodes, edges)


def finished_runs(team, services):
    add_classifier(team.admin)
    team.publish(plan([message("tell")], ["tell.completed > done"]), "child")
    team.ended(team.start(tasks(), "tasks", input={"product": LARGE}))

    team.publish(review(pause="PT0.1S"), "review")
    keyed = team.admin.post("/api/runs", json={"plan": "review", "key": "order-7"}, headers={"Idempotency-Key": "k"})
    team.approve(run := ok(keyed)["runId"])
    team.work(run)
    team.ended(run)

    item = team.item(team.ana, run := team.start(name="review"))
    send_signal(services, run, "decide")
    send_signal(services, run, "decide", {"stepId": "approve", "token": item["token"], "decision": "rejected"})
    team.ended(run)

    team.ended(team.start(race("PT0.2S"), "lost-race"))
    team.approve(run := team.start(race("P3650D"), "race"))
    team.ended(run)

    run = team.start(long_loop(8), "long")
    for _ in range(8):
        team.work(run)
    team.ended(run)


def step_lists(team):
    """A list of steps that goes through a handler and a timeout."""
    ok(team.admin.put("/api/plans/listed", content=STEP_LIST))
    team.item(team.ana, run := team.start(name="listed", input={"items": [1, 2, 3]}))
    ok(team.decide(run, "each.1.approve", "rejected"))
    team.approve(run)
    assert team.ended(run)["output"] == {"approved": [False, False, True], "passes": 2, "inTime": False}


def calls(team, service):
    """A chain of quick requests, which makes a stretch; a retry; a slow request, which outlasts one; and a tool."""
    connect(team, service.url, auth={"bearer": TOKEN})
    chain = [request("first", "/first"), request("second", "/second", method="POST"), request("third", "/third")]
    edges = ["first.completed > second", "second.completed > third"]
    team.ended(team.start(plan(chain, [*edges, "third.completed > done"]), "chain"))

    service.script("/second", 429)
    service.script("/third", slow := threading.Event())
    run = team.start(name="chain")
    eventually(lambda: len(service.to("/third")) == 2)
    threading.Timer(2, slow.set).start()
    team.ended(run)

    team.ended(team.start(using("warehouse.reserve", {"reserved": COUNT}, arguments=literal({"sku": "A-1"})), "tool"))


def waits(team):
    """One run that a hook's delivery ends, and one that finds the entry there already."""
    hook = {"verify": "bearer", "secret": TOKEN, "path": "/builds/{{ body.sha }}/finished"}
    url = ok(team.admin.put("/api/hooks/ci", json=hook))["url"]
    step = node("build", "wait_for_state", {"path": "/builds/{{ plan.input.sha }}/finished", "when": "value.passed"})
    run = team.start(plan([step], ["build.completed > done"], input={"sha": TEXT}), "build", input={"sha": "a"})
    eventually(lambda: team.read(run)["waiting"])
    ok(team.admin.post(url, json={"sha": "a", "passed": True}, headers={"Authorization": f"Bearer {TOKEN}"}))
    team.ended(run)
    team.ended(team.start(name="build", input={"sha": "a"}))


def cancelled_runs(team, services):
    parent = plan([node("call", "call_plan", {"plan": "review"})], ["call.completed > done"])
    run = team.start(parent, "parent")
    ok(team.ana.get("/api/inbox?wait=60"))
    ok(team.admin.post(f"/api/runs/{run}/cancel"))

    team.item(team.ana, run := team.start(name="race"))
    temporal(services, "workflow", "cancel", "-w", run)
    team.ended(run)


def wakes(team, model):
    """A wake that delivers, one that fails, one from a dialogue, and a schedule's tick. Gives the dialogue."""
    result_of(team.admin, ok(put(team.admin, "/tasks/1/requests/a", idempotencyKey="k")), "classifier")
    error_of(team.admin, ok(put(team.admin, "/tasks/1/requests/b", {"$ref": 2**70, "a.b": "茶\0"})), "classifier")

    model.script(Reply(calls=[("submit_request", REQUEST)]), Reply("Here it is."), envelope({"code": "8518.30"}))
    chat = Chat(team.admin, "classifier", taskId="2")
    chat.say("Earphones, please.")
    chat.say("confirm")
    ok(team.admin.get(f"{chat.path}/result?wait=60"))

    ok(team.admin.put("/api/triggers/clock", json={"plan": "child", "source": {"cron": "@every 2s"}}))
    ok(team.admin.get("/api/state/events?namespace=/schedules/clock&wait=60"))
    ok(team.admin.delete("/api/triggers/clock"))
    trigger = {"plan": "tasks", "source": {"state": "/orders/*/placed"}, "input": PRODUCT}
    ok(team.admin.put("/api/triggers/orders", json=trigger))
    eventually(lambda: not team.all_of("/api/runs", status="running"))
    return chat


def open_runs(team, service):
    service.script("/busy", 429)
    busy = request("call", "/busy", retry={"maxAttempts": 2, "backoff": "P3650D"})
    retrying = team.start(plan([busy], ["call.completed > done"]), "busy")
    waiting = team.start(name="build", input={"sha": "b"})
    eventually(lambda: retries(team, retrying) and team.read(waiting)["waiting"])

    team.item(team.ana, team.start(name="race"))
    team.approve(run := team.start(name="review"))
    team.item(team.bot, run)
    team.approve(team.start(fan_out(approval("approve"), 2, "approved"), "several", input={"items": [1, 2, 3]}))
    team.approve(team.start(name="listed", input={"items": [2, 3]}))


def owed(team):
    """With Temporal down: a run and a wake that only the outboxes know of."""
    return {"run": team.start(name="child"), "write": ok(put(team.admin, "/tasks/3/requests/a", dispatch="async"))}
