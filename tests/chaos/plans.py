"""The tenant that the load works in: its plans, its facades and its trigger."""

from tests.support.deployment import ok
from tests.support.dialogue import add_classifier, add_facade
from tests.support.plans import (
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


PLANS = {
    "review": review(),
    "close-race": race("PT1.5S"),
    "long-race": race("PT10S"),
    "votes": fan_out(approval("vote"), len(ITEMS), "approved", {"mode": "count", "count": VOTES_NEEDED}),
    "broadcast": fan_out(message("tell"), 2),
    "delegating": _delegating(),
    "rounds": _rounds(),
    "assisted": _assisted(),
}
SHARES = {"review": 4, "close-race": 4, "long-race": 2, "votes": 2, "broadcast": 4, "delegating": 1, "rounds": 1}
SHARES["assisted"] = 2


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
    return []


def set_up(admin):
    team = Team(admin)
    add_facade(admin)
    add_classifier(admin)
    ok(admin.put("/api/scopes/ops", json={"members": ["ana"], "agents": ["bot", "helper"]}))
    for name, written in PLANS.items():
        team.publish(written, name)
    trigger = {"plan": "broadcast", "source": {"state": "/orders/*/*"}, "input": {"items": literal(ITEMS)}}
    ok(admin.put("/api/triggers/orders", json=trigger))
    return team
