"""Every route and client command, on a nearly empty database and on a large one. The widest gaps come first."""

import itertools
import statistics
import time
from contextlib import ExitStack
from datetime import timedelta

from benchmarks import filling
from benchmarks.startup import EXAMPLE
from loopplan.base import clock
from tests.state.support import subscribe, wakes_of
from tests.support.deployment import Deployment, eventually, ok
from tests.support.dialogue import SESSIONS, Chat, add_classifier
from tests.support.model_server import ModelServer
from tests.support.plans import Team, review

ROUNDS = 7
SELF_TIMING = {"POST /api/agent-runtime/benchmark"}
CONNECTION = {"baseUrl": "https://erp.example.com", "auth": {"bearer": "the-services-token"}}
HOOK = {"verify": "bearer", "secret": "the-hooks-secret", "path": "/builds/{{ body.sha }}/finished"}
_numbers = itertools.count()


class Site:
    def __init__(self, deployment, size):
        self.team = Team(deployment.new_tenant())
        self.filled = filling.fill(deployment.mongo, self.team, size)
        self.team.publish(review())
        add_classifier(self.team.admin)
        desk = {"input": {"path": "/desk/{taskId}/{requestId}"}, "trigger": {"pattern": "/desk/*/*"}}
        subscribe(self.team.admin, "desk", delivery={"mode": "intake-only"}, **desk)
        self.took = {}

    def time(self, route, *ids, by=None, note="", **options):
        """`route` is written as the OpenAPI document has it."""
        method, pattern = route.split()
        pieces = pattern.replace("}", "{").split("{")
        pieces[1::2] = ids
        began = time.perf_counter()
        response = (by or self.team.admin).request(method, "".join(pieces), **options)
        self.took.setdefault(f"{route}{note and ' '}{note}", []).append(time.perf_counter() - began)
        assert response.is_success, (route, response.text)
        return response.json() if "json" in response.headers.get("content-type", "") else None

    def command(self, name, *words, by=None):
        began = time.perf_counter()
        done = (by or self.team.admin).cli(*name.split(), *words, input="Hi\n")
        self.took.setdefault(f"loopplan {name}", []).append(time.perf_counter() - began)
        assert done.returncode == 0, (name, done.stderr)
        return done.stdout.strip()

    def round(self):
        for part in (self.directory, self.other_systems, self.runs, self.state, self.agents, self.commands):
            part()

    def directory(self):
        trigger = {"plan": "p", "source": {"state": "/never/*"}}
        for kind, body in {
            "member": {},
            "scope": {},
            "agent": {},
            "skill": {"instructions": "x"},
            "trigger": trigger,
            "calendar": {"timezone": "Asia/Shanghai", "country": "CN"},
        }.items():
            self.time(f"PUT /api/{kind}s/{{id}}", "x", json=body)
            self.time(f"GET /api/{kind}s/{{id}}", "x")
            self.time(f"GET /api/{kind}s")
        self.time("GET /api/triggers/{id}/ticks", "x")
        self.time("DELETE /api/triggers/{id}", "x")
        self.time("DELETE /api/calendars/{id}", "x")
        key = self.time("POST /api/keys", json={"actor": {"type": "member", "id": "x"}})["id"]
        for route in ("GET /api/keys/{id}", "DELETE /api/keys/{id}"):
            self.time(route, key)
        member, until = "/api/members/{id}", (clock.now() + timedelta(days=1)).isoformat()
        self.time("POST /api/members", json={"id": "leaver"})
        self.time(f"PATCH {member}", "leaver", json={"name": "Leaver"})
        self.time(f"PUT {member}/away", "leaver", json={"until": until, "delegate": "x"})
        self.time("DELETE /api/invitations/{id}", self.time(f"POST {member}/invitations", "leaver")["id"])
        for part in ("/away", "/sessions", "/account", ""):
            self.time(f"DELETE {member}{part}", "leaver")
        self.time("GET /api/invitations")
        for path in ("/api/keys", "/api/me", "/healthz", "/readyz", "/metrics", "/api/plans"):
            self.time(f"GET {path}")
        self.time("POST /api/plans/validate", json=review())
        self.time("POST /api/plans/{name}/retire", "p")
        self.time("PUT /api/plans/{name}", "p", json=review())
        self.time("GET /api/plans/{name}", "p")
        self.time("GET /api/plans/{name}/versions", "p")

    def other_systems(self):
        for kind, body in {"connection": CONNECTION, "hook": HOOK}.items():
            for name in ("x", "y"):
                self.time(f"PUT /api/{kind}s/{{id}}", name, json=body)
            self.time(f"GET /api/{kind}s/{{id}}", "x")
            self.time(f"GET /api/{kind}s")
        sender = {"Authorization": f"Bearer {HOOK['secret']}"}
        self.time(
            "POST /hooks/{tenant}/{id}", self.team.admin.tenant, "x", json={"sha": next(_numbers)}, headers=sender
        )
        for kind in ("connection", "hook"):
            self.time(f"DELETE /api/{kind}s/{{id}}", "x")
            self.command(f"{kind} list")
            self.command(f"{kind} remove", "y")

    def runs(self):
        team, long_run = self.team, self.filled.long_run
        first = self.time("POST /api/runs", json={"plan": "p", "key": f"k{next(_numbers)}"})["runId"]
        team.item(team.ana, first)
        self.time("GET /api/runs/{id}/steps", first)
        version = team.read(first)["version"]
        self.time("POST /api/runs/{id}/migrate", first, json={"version": version, "dryRun": True})
        self.time("POST /api/runs/{id}/cancel", first)
        self.time("POST /api/runs/{id}/resume", first, json={"dryRun": True})
        run = self.time("POST /api/runs/{id}/rerun", first)["runId"]
        team.item(team.ana, run)
        self.time("GET /api/inbox", by=team.ana)
        for query in ("q=96", "q=none", "plan=p", "status=decided", "status=decided&q=50", "status=decided&plan=p"):
            self.time("GET /api/inbox", params=f"{query}&limit=5", by=team.ana, note=query)
        self.time("GET /api/runs/{id}", run)
        steps, key = "POST /api/runs/{id}/steps/{stepId}", {"idempotencyKey": "k"}
        self.time(f"{steps}/reassign", run, "approve", json={"to": "x"})
        self.time("POST /api/members/{id}/reassign", "x", json={"to": "ana"})
        self.time(f"{steps}/decision", run, "approve", by=team.ana, json=key | {"decision": "approved"})
        [item] = self.time("POST /api/inbox/claim", by=team.bot, json={"wait": 30})["items"]
        claim = item["runId"], item["stepId"]
        self.time(f"{steps}/heartbeat", *claim, by=team.bot, json={"claimId": item["claimId"]})
        self.command("heartbeat", *claim, item["claimId"], by=team.bot)
        self.command("claim", by=team.bot)
        self.time(f"{steps}/callback", run, "ask", by=team.bot, json=key | {"output": {"result": "fine"}})
        self.time("GET /api/scopes/{id}/messages", "ops")
        self.time("GET /api/runs/{id}/events", long_run, params={"limit": 20})
        for query in ("", "actor=ana", "plan=review", "category=effect", "order=newest", "since=PT1H"):
            self.time("GET /api/audit", params=f"{query}&limit=5", note=query)
        searches = ("q=order", "q=50", "q=order 50", "q=order&plan=p", "startedBy=admin", "until=PT1H")
        for query in (
            "",
            "plan=review",
            "status=failed",
            "plan=p&status=failed",
            "key=none",
            "waitingOn=ana",
            *searches,
        ):
            self.time("GET /api/runs", params=f"{query}&limit=5", note=query)
            self.time("GET /api/runs", params=f"{query}&limit=5", by=team.ana, note=f"{query} as an approver")

    def state(self):
        path, event = f"tasks/0/extra/{next(_numbers)}", self.filled.event_id
        self.time("PUT /api/state/entries/{path}", path, json={"value": 1})
        self.time("GET /api/state/entries/{path}", path)
        self.time("POST /api/state/batch", json={"writes": [{"path": f"/{path}/{i}", "value": i} for i in range(5)]})
        self.time("GET /api/state/entries", params={"prefix": "/tasks"})
        self.time("GET /api/state/events", params={"namespace": "/tasks/0"})
        self.time("GET /api/state/events/{eventId}", event)
        self.time("GET /api/state/events/{eventId}/wakes", event)
        self.time("GET /api/state/wakes")
        for name in ("x", "y"):
            self.time("PUT /api/state/rules/{id}", name, json={"pattern": f"/{name}", "readers": {}})
        self.time("GET /api/state/rules")
        self.time("GET /api/state/rules/{id}", "x")
        self.time("GET /api/state/entries", params={"prefix": "/tasks"}, by=self.team.ana, note="under rules")
        self.time("GET /api/state/entries", by=self.team.bot, note="as an agent")
        self.time("DELETE /api/state/rules/{id}", "x")
        self.command("state rules")
        self.command("state remove-rule", "y")
        self.time("GET /api/state/intake")
        unfit = ok(self.team.admin.put(f"/api/state/entries/tasks/0/requests/{next(_numbers)}", json={"value": {}}))
        ok(self.team.admin.get(f"/api/state/entries/tasks/0/agents/classifier/errors/{unfit['eventId']}?wait=30"))
        self.time("POST /api/state/events/{eventId}/redrive", unfit["eventId"])
        eventually(lambda: wakes_of(self.team.admin, unfit)[0]["status"] == "failed")
        self.time("POST /api/state/wakes/redrive", json={"since": "PT1H"})
        eventually(lambda: wakes_of(self.team.admin, unfit)[0]["status"] == "failed")
        self.time("POST /api/state/events/{eventId}/dismiss", unfit["eventId"])
        intake = ok(self.team.admin.put(f"/api/state/entries/desk/0/{next(_numbers)}", json={"value": {}}))
        eventually(lambda: wakes_of(self.team.admin, intake)[0]["status"] == "ready")
        self.time("POST /api/state/events/{eventId}/handle", intake["eventId"])

    def agents(self):
        for verb in ("plan", "apply"):
            self.time(f"POST /api/agents/{{id}}/contract/{verb}", "classifier")
        session = self.time(f"POST {SESSIONS}", json={"agentId": "classifier"})["sessionId"]
        for way in ("message", "message/stream"):
            self.time(f"POST {SESSIONS}/{{id}}/{way}", session, json={"text": "Hi"})
        self.time(f"GET {SESSIONS}/{{id}}", session)
        self.time(f"DELETE {SESSIONS}/{{id}}", session)
        submitting = Chat(self.team.admin, "classifier", taskId=f"t{next(_numbers)}")
        proposal = submitting.propose(self.model, product="tea")
        self.time(f"POST {SESSIONS}/{{id}}/confirm", submitting.id, json={"proposalId": proposal["proposalId"]})
        self.time("GET /api/gateway/dialogue/requests")
        self.time(f"GET {SESSIONS}/{{id}}/result", submitting.id)
        ok(self.team.admin.get(f"{submitting.path}/result?wait=30"))
        for route in (
            "GET /api/usage",
            "GET /api/agent-runtime/metrics",
            "GET /api/agent-runtime/history",
            "POST /api/agent-runtime/metrics/reset",
        ):
            self.time(route)

    def commands(self):
        team = self.team
        approved, rejected, cancelled = (self.command("run", "p") for _ in range(3))
        self.command("inbox", by=team.ana)
        self.command("reassign", "--from", "x", "--to", "ana")
        self.command("approve", approved, by=team.ana)
        self.command("callback", approved, "--output", '{"result": "fine"}', by=team.bot)
        self.command("reject", rejected, by=team.ana)
        self.command("cancel", cancelled)
        self.command("show", self.command("rerun", cancelled))
        self.command("runs")
        self.command("audit", "--category", "change")
        self.command("apply", EXAMPLE / "release.yaml")
        self.command("key create", "ana")
        self.command("state put", "/tasks/0/note", "1")
        self.command("state get", "/tasks/0/note")
        self.command("state list", "/tasks/0/notes")
        self.command("chat", "classifier")
        self.command("requests")
        self.command("state intake")


def run(services, folder):
    with ExitStack() as stack:
        Site.model = stack.enter_context(ModelServer())
        sites = []
        for size in (filling.SMALL, filling.FULL):
            deployment = Deployment(services, folder, Site.model.env())
            stack.callback(deployment.close)
            sites.append(Site(deployment.start(), size))
        for _ in range(1 + ROUNDS):
            for site in sites:
                site.round()
        paths = ok(sites[0].team.admin.get("/openapi.json"))["paths"]
    routes = {f"{method.upper()} {path}" for path in paths for method in paths[path]}
    assert not (missed := routes - SELF_TIMING - set(sites[0].took)), f"not timed: {missed}"
    rows = [(name, *(1000 * statistics.median(site.took[name][1:]) for site in sites)) for name in sites[0].took]
    print(f"{'ms':<62} {'small':>7} {'large':>7}  ratio")
    for name, small, large in sorted(rows, key=lambda row: -row[2] / row[1]):
        print(f"{name:<62} {small:>7.1f} {large:>7.1f} {large / small:>6.2f}")
