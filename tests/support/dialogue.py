"""A user's side of a dialogue, and a facade to hold it with."""

import json
from contextlib import contextmanager

from tests.support.deployment import ok
from tests.support.model_server import Reply

SESSIONS = "/api/gateway/dialogue/sessions"
CODE = {"type": "object", "required": ["code"], "properties": {"code": {"type": "string"}}}
REQUEST = {
    "type": "object",
    "required": ["product"],
    "properties": {"product": {"type": "string"}},
    "additionalProperties": False,
}


def add_facade(admin, name="helper", **profile):
    ok(admin.put(f"/api/agents/{name}", json={"instructions": "You help exporters.", **profile}))


def add_classifier(admin, name="classifier", delivery=None, **profile):
    """A facade with a skill and an applied contract."""
    ok(admin.put("/api/skills/classify", json={"instructions": "Classify goods.", "output_schema": CODE}))
    contract = {
        "input": {"path": "/tasks/{taskId}/requests/{requestId}", "schema": REQUEST},
        "trigger": {"pattern": "/tasks/*/requests/*"},
        "delivery": delivery or {"mode": "local-skill"},
    }
    add_facade(admin, name, skillIds=["classify"], stateContract=contract, **profile)
    ok(admin.post(f"/api/agents/{name}/contract/apply"))


def proposing(**arguments):
    """The model's two replies in a turn that proposes a request."""
    return Reply(calls=[("submit_request", arguments)]), Reply("Here it is.")


def read_events(response):
    """The name and data of each event, with heartbeats as ("ping", None)."""
    assert response.status_code == 200, response.read()
    rest = b""
    for chunk in response.iter_bytes():
        *blocks, rest = (rest + chunk).split(b"\n\n")
        for block in blocks:
            if block == b": ping":
                yield "ping", None
            else:
                name, data = block.decode().split("\n")
                yield name.removeprefix("event: "), json.loads(data.removeprefix("data: "))


class Chat:
    def __init__(self, user, agent="helper", **request):
        self.user = user
        self.opened = ok(user.post(SESSIONS, json={"agentId": agent, **request}))
        self.id = self.opened["sessionId"]
        self.path = f"{SESSIONS}/{self.id}"

    def send(self, text="Hi", **options):
        return self.user.post(f"{self.path}/message", json={"text": text}, **options)

    def say(self, text="Hi"):
        return ok(self.send(text))

    @contextmanager
    def streaming(self, text="Hi", **body):
        with self.user.stream("POST", f"{self.path}/message/stream", json={"text": text, **body}) as response:
            yield read_events(response)

    def stream(self, text="Hi", **body):
        """Every event of a turn but the heartbeats."""
        with self.streaming(text, **body) as events:
            return [event for event in events if event[0] != "ping"]

    def propose(self, model, **arguments):
        model.script(*proposing(**arguments))
        return self.say("Please do it")["proposal"]

    def confirm(self, proposal):
        return self.user.post(f"{self.path}/confirm", json={"proposalId": proposal["proposalId"]})

    def submit(self, model, **arguments):
        return ok(self.confirm(self.propose(model, **arguments)))["submission"]

    def result(self, submission=None, wait=60):
        query = {"wait": wait} | ({"requestId": submission["requestId"]} if submission else {})
        return ok(self.user.get(f"{self.path}/result", params=query))

    def read(self):
        return ok(self.user.get(self.path))


def names(events):
    return [name for name, _ in events]


def said(events):
    return "".join(data["delta"] for name, data in events if name == "delta")


def until(events, wanted):
    return next(data for name, data in events if name == wanted)
