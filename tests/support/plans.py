"""Short ways to write plans, and a team that runs them through REST."""

import json

from loopplan.language.compiler import compile_plan
from loopplan.language.source import read_one
from tests.support.deployment import ok

TEXT = {"type": "string", "required": True}
COUNT = {"type": "integer", "required": True}
LIST = {"type": "array", "required": True}


def ref(path):
    return {"ref": path}


def expr(source):
    return {"expr": source}


def literal(value):
    return {"value": value}


def node(name, kind, config, /, **fields):
    first, *rest = kind.split("_")
    return {"id": name, "type": kind, first + "".join(map(str.title, rest)): config, "input": fields}


def approval(name, assignee="ana", summary="May we?", **more):
    return node(name, "request_approval", {"assignee": assignee, "summary": summary, **more})


def message(name, text="Hello", scope="ops", **more):
    return node(name, "send_message", {"scope": literal(scope), "text": text, "completion": "sent", **more})


def callback(name, responder="bot", text="Please check", scope="ops", output=None, **more):
    config = {"responder": literal(responder), "workScope": literal(scope), "completion": "callback"}
    return message(name, text, scope, callbackOutput=output or {"result": TEXT}, **config | more)


def assign(name, /, **values):
    return node(name, "set_variable", {"assignments": [{"state": k, "value": v} for k, v in values.items()]})


def wait(name, until, **more):
    return node(name, "wait", {"until": literal(until), **more})


def takes(written, /, **fields):
    return written | {"input": fields}


def edge(text, /, **bindings):
    """`edge("approve.approved > ask")`, or with an entrance, `edge("ask.completed > again.next")`."""
    source, target = (side.strip().split(".") for side in text.split(">"))
    return {
        "id": "-".join(source),
        "source": {"nodeId": source[0], "port": source[1]},
        "target": {"nodeId": target[0], "port": [*target, "in"][1]},
        "bindings": bindings,
    }


def plan(nodes, edges, entry=None, **header):
    """The first node is the entry. `failure` takes the failure ports, and `done` succeeds, if an edge leads to it."""
    edges = [edge(e) if isinstance(e, str) else e for e in edges]
    ends = [node("failure", "end", {"outcome": "failed", "code": "went_wrong"})]
    if any(e["target"]["nodeId"] == "done" for e in edges):
        ends.append(node("done", "end", {"outcome": "succeeded"}))
    start = {"nodeId": nodes[0]["id"], "port": "in", "input": entry or {}}
    graph = {"entry": start, "nodes": [*nodes, *ends], "edges": edges, "onFailure": "failure"}
    return {"apiVersion": "loop.plan/v1", "kind": "PlanVersion", **header, "graph": graph}


def compiled(written):
    return compile_plan(read_one(json.dumps(written, indent=1).encode()))


def review(pause=None, responder="bot", **header):
    """Ana approves, an agent calls back, its result is saved, and after an optional pause it is the output."""
    last = "pause" if pause else "save"
    return plan(
        [
            approval("approve"),
            callback("ask", responder),
            takes(assign("save", result=ref("input.result")), result=TEXT),
            *([wait("pause", pause)] if pause else []),
            node("refused", "end", {"outcome": "failed", "code": "refused"}),
        ],
        [
            "approve.approved > ask",
            "approve.rejected > refused",
            edge("ask.completed > save", result=ref("output.result")),
            *(["save.completed > pause"] if pause else []),
            edge(f"{last}.completed > done", result=ref("state.result")),
        ],
        output={"result": TEXT},
        state={"result": TEXT | {"default": ""}},
        **header,
    )


def race(deadline):
    """An approval against a timer. Each side says in the scope that it was taken."""
    return plan(
        [
            node("race", "parallel", {"branches": ["person", "clock"], "join": "first"}),
            approval("approve"),
            wait("deadline", deadline),
            node("first", "join", {"mode": "any"}, winner=TEXT),
            takes(message("tell", "{{ input.winner }} won"), winner=TEXT),
        ],
        [
            "race.person > approve",
            "race.clock > deadline",
            edge("approve.approved > first", winner=literal("person")),
            "approve.rejected > first.fail",
            edge("deadline.completed > first", winner=literal("clock")),
            edge("first.completed > tell", winner=ref("output.first.winner")),
            edge("tell.completed > done", winner=ref("input.winner")),
        ],
        output={"winner": TEXT},
    )


def fan_out(inner, at_once, port="completed", join=None):
    """One `inner` step for each of the input's `items`. The output counts what came back."""
    return plan(
        [
            node("each", "fan_out", {"items": ref("plan.input.items"), "maxConcurrency": at_once, "join": "all"}),
            inner,
            node("all", "join", join or {"mode": "all"}),
        ],
        [
            f"each.item > {inner['id']}",
            f"{inner['id']}.{port} > all",
            *([f"{inner['id']}.rejected > all.fail"] if port == "approved" else []),
            edge("all.completed > done", count=expr("size(output.results)")),
        ],
        input={"items": LIST},
        output={"count": COUNT},
    )


class Team:
    """A tenant with the member `ana`, the outside agent `bot`, and the scope `ops` that holds both."""

    def __init__(self, admin):
        self.admin = admin
        self.ana, self.bot = admin.member("ana", aliases=["on-call"]), admin.agent("bot")
        ok(admin.put("/api/scopes/ops", json={"members": ["ana"], "agents": ["bot"]}))

    def publish(self, written, name="p"):
        return ok(self.admin.put(f"/api/plans/{name}", json=written))

    def start(self, written=None, name="p", by=None, **body):
        if written:
            self.publish(written, name)
        return ok((by or self.admin).post("/api/runs", json={"plan": name, **body}))["runId"]

    def item(self, user, run):
        """The first item of a run in someone's inbox, once it is there."""
        items = ok(user.get("/api/inbox", params={"runId": run, "wait": 60}))["items"]
        assert items, self.read(run)
        return items[0]

    def decide(self, run, step="approve", decision="approved", by=None, key="k", **more):
        body = {"decision": decision, "idempotencyKey": key, **more}
        return (by or self.ana).post(f"/api/runs/{run}/steps/{step}/decision", json=body)

    def call_back(self, run, step="ask", by=None, key="k", **body):
        body = {"idempotencyKey": key, **(body or {"output": {"result": "fine"}})}
        return (by or self.bot).post(f"/api/runs/{run}/steps/{step}/callback", json=body)

    def approve(self, run):
        assert ok(self.decide(run, self.item(self.ana, run)["stepId"])) == {"outcome": "applied"}

    def work(self, run):
        assert ok(self.call_back(run, self.item(self.bot, run)["stepId"])) == {"outcome": "applied"}

    def read(self, run):
        return ok(self.admin.get(f"/api/runs/{run}"))

    def ended(self, run, minutes=1):
        for _ in range(minutes):
            if (found := ok(self.admin.get(f"/api/runs/{run}?wait=60")))["status"] not in ("running", "undoing"):
                return found
        raise AssertionError(f"still running: {str(found)[:1000]}")

    def events(self, run):
        return self.all_of(f"/api/runs/{run}/events")

    def messages(self, scope="ops"):
        return self.all_of(f"/api/scopes/{scope}/messages")

    def all_of(self, path, by=None, **query):
        items, query = [], query | {"limit": 1000}
        while True:
            page = ok((by or self.admin).get(path, params=query))
            items += page["items"]
            if not page["next"]:
                return items
            query["cursor"] = page["next"]
