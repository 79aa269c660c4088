"""The tenant that the load works in: its plans, facades, triggers, connections and hooks."""

from itertools import pairwise

from tests.chaos import rollbacks, shipments
from tests.support.deployment import ok
from tests.support.dialogue import add_classifier, add_facade
from tests.support.outside import SECRET
from tests.support.plans import (
    COUNT,
    TEXT,
    Team,
    approval,
    callback,
    edge,
    expr,
    fan_out,
    literal,
    message,
    node,
    plan,
    race,
    ref,
    review,
    takes,
    wait,
)

ITEMS = list(range(4))
VOTES_NEEDED = 2
BOARD = ["bo", "cai", "di", "ed", "flo"]
BARRED = ["auditor", "admin"]
CHAIN = ["reserve", "charge", "ship", "invoice"]
CONNECTION_OF = {"chain": "unsafe", "payouts": "unsafe", "safe-chain": "idempotent", "safe-payouts": "idempotent"}
HOOKS = {
    "payments": {"verify": "standard", "path": "/payments/{{ body.lane }}/{{ body.id }}"},
    "builds": {"verify": "github", "path": "/builds/{{ body.run }}/status"},
}


def _delegating():
    """A child plan against a deadline, so that some children are fenced half way."""
    return plan(
        [
            node("race", "parallel", {"branches": ["child", "clock"], "join": "first"}),
            node("call", "call_plan", {"plan": "review"}),
            wait("deadline", "PT8S"),
            node("first", "join", {"mode": "any"}, result=TEXT),
        ],
        [
            *("race.child > call", "race.clock > deadline"),
            edge("call.completed > first", result=ref("output.result")),
            edge("call.failed > first", result=ref("output.error.code")),
            edge("deadline.completed > first", result=literal("too late")),
            edge("first.completed > done", result=ref("output.first.result")),
        ],
        output={"result": TEXT},
    )


def _rounds():
    """Long enough to continue as new, with one branch moving on while the other waits."""
    return plan(
        [
            node("round", "loop", {"maxIterations": 3}),
            node("both", "parallel", {"branches": ["work", "clock"], "join": "pair"}),
            callback("ask"),
            message("thank"),
            wait("pause", "PT0.3S"),
            node("pair", "join", {"mode": "all"}),
        ],
        [
            *("round.body > both", "both.work > ask", "ask.completed > thank", "thank.completed > pair"),
            *("both.clock > pause", "pause.completed > pair", "pair.completed > round.next", "round.exhausted > done"),
        ],
    )


def _assisted():
    """A facade works, a model sums up, and the summary is written where it wakes another facade."""
    request = {"path": "/tasks/{{ run.id }}/requests/1", "value": expr("{'product': input.code}")}
    return plan(
        [
            callback("ask", "helper", "Look into {{ run.id }}", output={"code": TEXT}),
            takes(node("sum", "call_model", {"prompt": "Sum up {{ input.code }}"}), code=TEXT),
            takes(node("write", "write_state", request), code=TEXT),
        ],
        [
            edge("ask.completed > sum", code=ref("output.code")),
            edge("sum.completed > write", code=ref("input.code")),
            "write.completed > done",
        ],
    )


def _post(name, connection, step_id):
    """Its path tells the bank which step is calling, so that the checker need not trust the idempotency key."""
    config = {"connection": connection, "method": "POST", "path": "/{{ run.id }}/" + step_id}
    return node(name, "http_request", config | {"output": {"receipt": COUNT}})


def _chain(connection):
    edges = [f"{first}.completed > {second}" for first, second in pairwise(CHAIN)]
    last = edge(f"{CHAIN[-1]}.completed > done", receipt=ref("output.body.receipt"))
    return plan([_post(name, connection, name) for name in CHAIN], [*edges, last], output={"receipt": COUNT})


def _payouts(connection):
    written = fan_out(takes(_post("pay", connection, "each.{{ input.index }}.pay"), index=COUNT), 3)
    written["graph"]["edges"][0] = edge("each.item > pay", index=ref("output.index"))
    return written


def _awaiting():
    config = {"path": "/builds/{{ run.id }}/status", "when": "value.status == 'passed'", "output": {"id": TEXT}}
    edges = [edge("build.completed > done", id=ref("output.id"))]
    return plan([node("build", "wait_for_state", config)], edges, output={"id": TEXT})


def _board():
    """Two of a group must approve, while its seats change hands."""
    asked = {"candidates": {"members": BOARD[:3]}, "quorum": VOTES_NEEDED, "exclude": ["auditor"], "summary": "Well?"}
    vote = {"id": "vote", "requestApproval": asked, "remind": "PT1S", "escalate": {"after": "PT1S", "to": BOARD[3]}}
    vote["on"] = {"rejected": [{"return": {"actors": []}}]}
    steps = [vote, {"return": {"actors": "{{ steps.vote.actors }}"}}]
    return {"apiVersion": "loop.plan/v1", "kind": "PlanVersion", "steps": steps}


PLANS = {
    "board": _board(),
    rollbacks.PLAN: rollbacks.WRITTEN,
    "review": review(),
    "close-race": race("PT1.5S"),
    "long-race": race("PT10S"),
    "votes": fan_out(approval("vote"), len(ITEMS), "approved", {"mode": "count", "count": VOTES_NEEDED}),
    "broadcast": fan_out(message("tell"), 2),
    "delegating": _delegating(),
    "rounds": _rounds(),
    "assisted": _assisted(),
    "chain": _chain("unsafe"),
    "payouts": _payouts("unsafe"),
    "safe-chain": _chain("idempotent"),
    "safe-payouts": _payouts("idempotent"),
    "awaiting": _awaiting(),
    "packing": fan_out(callback("pack", "packer"), len(ITEMS)),
}
SHARES = {"review": 4, "close-race": 4, "long-race": 2, "votes": 2, "broadcast": 4, "delegating": 1, "rounds": 1}
SHARES |= {"assisted": 2, "chain": 3, "payouts": 2, "safe-chain": 1, "safe-payouts": 1, "awaiting": 2, "packing": 1}
SHARES |= {"board": 3}


def input_for(name):
    return {"items": ITEMS} if "input" in PLANS[name] else {}


def messages_of(name, output):
    """The step and the text of each message that a run which succeeded has posted."""
    match name:
        case "review":
            return [("ask", "Please check")]
        case "close-race" | "long-race":
            return [("tell", f"{output['winner']} won")]
        case "broadcast":
            return [(f"each.{item}.tell", "Hello") for item in ITEMS]
        case "rounds":
            texts = {"ask": "Please check", "thank": "Hello"}
            return [(f"round.{index}.{step}", text) for index in range(3) for step, text in texts.items()]
        case "assisted":
            return [("ask", "Look into RUN")]
        case "packing":
            return [(f"each.{item}.pack", "Please check") for item in ITEMS]
    return []


def calls_of(name):
    """The HTTP steps of a run that succeeded."""
    if name not in CONNECTION_OF:
        return []
    return CHAIN if name.endswith("chain") else [f"each.{item}.pay" for item in ITEMS]


def set_up(admin, bank_url):
    team = Team(admin)
    team.packer = admin.agent("packer")
    team.voters = {name: admin.member(name) for name in (*BOARD, "auditor")} | {"admin": admin}
    team.shipper = admin.member("shipper")
    add_facade(admin)
    add_facade(admin, "operator", tools=rollbacks.TOOLS)
    add_classifier(admin)
    ok(admin.put("/api/scopes/ops", json={"members": ["ana"], "agents": ["bot", "helper", "packer"]}))
    for name in ("unsafe", "idempotent"):
        connection = {"baseUrl": f"{bank_url}/{name}", "idempotent": name == "idempotent"}
        ok(admin.put(f"/api/connections/{name}", json=connection))
    for name, hook in HOOKS.items():
        ok(admin.put(f"/api/hooks/{name}", json=hook | {"secret": SECRET}))
    for name, written in PLANS.items():
        team.publish(written, name)
    for number in (1, 2):
        team.publish(shipments.version(number), shipments.PLAN)
    trigger = {"plan": "broadcast", "source": {"state": "/orders/*/*"}, "input": {"items": literal(ITEMS)}}
    ok(admin.put("/api/triggers/orders", json=trigger))
    ok(admin.put("/api/triggers/payments", json={"plan": "chain", "source": {"state": "/payments/*/*"}}))
    return team
