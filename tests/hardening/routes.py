"""For every route, a sound request about the recorded team's things, and the status that each caller gets."""

from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from loopplan.base import clock
from tests.support.plans import review

CALLERS = ("nobody", "revoked", "stranger", "guest", "agent", "member", "admin")
"""The stranger is another tenant's admin."""
OFFICE = {"timezone": "Asia/Shanghai", "country": "CN"}


@dataclass(frozen=True)
class Route:
    statuses: dict[str, int]
    body: Any = None
    query: dict = field(default_factory=dict)
    at: dict = field(default_factory=dict)
    """The path's parameters."""
    sound: tuple[int, ...] = (200,)
    """What the request may get from someone who is allowed to send it, after other routes have been tried."""
    takes_key: bool = True


def expectations(things):
    def route(allowed, body=None, query=None, statuses=None, sound=(200,), **at):
        # A path that names something of the team's names nothing for a stranger.
        usual = {"nobody": 401, "revoked": 401, "stranger": 404 if at else 200, "admin": 200}
        roles = {role: 200 if role in allowed else 403 for role in ("guest", "agent", "member")}
        return Route(usual | roles | (statuses or {}), body, query or {}, at, sound)

    admins, members, workers = (), ("member",), ("member", "agent")
    own, unknown, private = {"stranger": 200}, {"stranger": 404}, {"guest": 404, "member": 404}
    # The member has only been asked to decide in the runs, and the agent has no part in them or in the entries.
    hidden = {"guest": 404, "agent": 404}
    rule = {"pattern": "/people/*/salary", "readers": {"scopes": ["ops"]}}
    sessions, session = "/api/gateway/dialogue/sessions", {"statuses": private, "id": things.session}
    trigger, event = {"plan": "child", "source": {"state": "/a/*"}}, {"eventId": things.event}
    answer = {"idempotencyKey": "k"}, {"statuses": {"admin": 403}, "id": things.succeeded}
    listed = {"members": "ana", "scopes": "ops", "agents": "classifier", "skills": "classify", "triggers": "orders"}
    hook = {"verify": "bearer", "secret": "the-hooks-secret", "path": "/builds/{{ body.sha }}/finished"}
    away = {"until": (clock.now() + timedelta(days=1)).isoformat(), "delegate": "admin"}
    others = {"connections": ("erp", {"baseUrl": "https://erp.example.com"}), "hooks": ("ci", hook)}
    return {
        "GET /healthz": Route(dict.fromkeys(CALLERS, 200), takes_key=False),
        "GET /readyz": Route(dict.fromkeys(CALLERS, 200), takes_key=False),
        "GET /metrics": route(admins),
        "GET /api/me": route(("guest", *workers)),
        **{f"GET /api/{kind}": route(members) for kind in listed},
        **{f"GET /api/{kind}/{{id}}": route(members, id=name) for kind, name in listed.items()},
        **{
            f"PUT /api/{kind}/{{id}}": route(admins, {}, statuses=own, id=name)
            for kind, name in listed.items()
            if kind != "triggers"
        },
        "PUT /api/triggers/{id}": route(admins, trigger, statuses={"stranger": 422}, id="orders"),
        "DELETE /api/triggers/{id}": route(admins, id="orders"),
        "GET /api/calendars": route(members),
        "GET /api/calendars/{id}": route(members, id="office"),
        "DELETE /api/calendars/{id}": route(admins, id="office"),
        "PUT /api/calendars/{id}": route(admins, OFFICE, statuses=own, id="office"),
        **{f"GET /api/{kind}": route(admins) for kind in others},
        **{
            f"{method} /api/{kind}/{{id}}": route(admins, id=name)
            for kind, (name, _) in others.items()
            for method in ("GET", "DELETE")
        },
        **{
            f"PUT /api/{kind}/{{id}}": route(admins, body, statuses=own, id=name)
            for kind, (name, body) in others.items()
        },
        # Only the hook's own secret opens it, and no API key does.
        "POST /hooks/{tenant}/{id}": Route(
            dict.fromkeys(CALLERS, 401), at={"tenant": things.tenant, "id": "ci"}, sound=(401,), takes_key=False
        ),
        "POST /api/agents/{id}/contract/plan": route(members, id="classifier"),
        "POST /api/agents/{id}/contract/apply": route(admins, id="classifier"),
        "POST /api/members": route(admins, {"id": "newcomer"}),
        "PATCH /api/members/{id}": route(admins, {"name": "Spare"}, id="spare"),
        "DELETE /api/members/{id}": route(admins, id="leaver"),
        "PUT /api/members/{id}/away": route(admins, away, id="spare"),
        **{f"DELETE /api/members/{{id}}/{part}": route(admins, id="spare") for part in ("away", "sessions", "account")},
        "POST /api/members/{id}/reassign": route(admins, {"to": "admin"}, statuses={"stranger": 200}, id="spare"),
        "POST /api/members/{id}/invitations": route(admins, id="spare"),
        "GET /api/invitations": route(admins),
        "DELETE /api/invitations/{id}": route(admins, id=things.invitation),
        "POST /api/keys": route(admins, {"actor": {"type": "member", "id": "ana"}}, statuses=unknown),
        "GET /api/keys": route(admins),
        "GET /api/keys/{id}": route(admins, id=things.key),
        "DELETE /api/keys/{id}": route(admins, id=things.key),
        "POST /api/plans/validate": route(workers, review()),
        "PUT /api/plans/{name}": route(admins, review(), statuses=own, name="theirs-too"),
        "GET /api/triggers/{id}/ticks": route(members, id="orders"),
        "POST /api/plans/{name}/retire": route(admins, name="review"),
        "GET /api/plans": route(members),
        "GET /api/plans/{name}": route(members, name="review"),
        "GET /api/plans/{name}/versions": route(members, name="review"),
        "POST /api/runs": route(workers, {"plan": "child"}, statuses=unknown),
        "GET /api/runs": route(workers),
        "GET /api/audit": route(admins),
        "GET /api/runs/{id}": route(members, statuses=hidden, id=things.running),
        "GET /api/runs/{id}/events": route(admins, statuses=hidden | private, id=things.running),
        "POST /api/runs/{id}/cancel": route(admins, statuses=hidden, id=things.running),
        "POST /api/runs/{id}/rerun": route(admins, {"force": False}, statuses=hidden, id=things.failed),
        "GET /api/runs/{id}/steps": route(members, statuses=hidden, id=things.running),
        # An earlier release started these runs.
        "POST /api/runs/{id}/resume": route(
            admins, {"dryRun": True}, statuses=hidden | {"admin": 409}, sound=(409,), id=things.failed
        ),
        "POST /api/runs/{id}/migrate": route(
            admins, {"version": 1, "dryRun": True}, statuses=hidden | {"admin": 409}, sound=(409,), id=things.running
        ),
        "GET /api/inbox": route(workers),
        "POST /api/inbox/claim": route(("agent",), {"limit": 1}, statuses={"stranger": 403, "admin": 403}),
        "POST /api/runs/{id}/steps/{stepId}/heartbeat": route(
            (),
            {},
            statuses={"agent": 410, "member": 404, "admin": 403},
            sound=(410,),
            id=things.succeeded,
            stepId="ask",
        ),
        "GET /api/scopes/{id}": route(workers, id="ops"),
        "GET /api/scopes/{id}/messages": route(workers, statuses={"guest": 404}, id="ops"),
        "POST /api/runs/{id}/steps/{stepId}/decision": route(
            members, answer[0] | {"decision": "approved"}, stepId="approve", **answer[1]
        ),
        # The member has decided it, and handing it to oneself changes nothing.
        "POST /api/runs/{id}/steps/{stepId}/reassign": route(
            members, {"to": "ana"}, id=things.succeeded, stepId="approve"
        ),
        "POST /api/runs/{id}/steps/{stepId}/callback": route(
            ("agent",), answer[0] | {"output": {"result": "fine"}}, stepId="ask", **answer[1]
        ),
        f"POST {sessions}": route(("guest", "member"), {"agentId": "classifier"}, statuses=unknown),
        f"GET {sessions}/{{id}}": route(admins, **session),
        f"DELETE {sessions}/{{id}}": route(admins, **session),
        f"GET {sessions}/{{id}}/result": route(admins, **session),
        f"POST {sessions}/{{id}}/confirm": route(
            admins, {"proposalId": "unknown"}, statuses=private | {"admin": 409}, sound=(409,), id=things.session
        ),
        "GET /api/gateway/dialogue/requests": route(("guest", "member")),
        f"POST {sessions}/{{id}}/message": route(admins, {"text": "Hi"}, **session),
        f"POST {sessions}/{{id}}/message/stream": route(admins, {"text": "Hi", "waitForResult": False}, **session),
        "PUT /api/state/entries/{path}": route(admins, {"value": 1}, statuses=own, path="stock/1"),
        "GET /api/state/entries/{path}": route(members, statuses=hidden, path="stock/1"),
        "POST /api/state/batch": route(admins, {"writes": [{"path": "/stock/1", "value": 1}]}),
        "GET /api/state/entries": route(workers),
        "GET /api/state/events": route(workers, query={"namespace": "/tasks/1"}),
        "GET /api/state/events/{eventId}": route(members, statuses=hidden, **event),
        "GET /api/state/events/{eventId}/wakes": route(members, statuses=hidden, **event),
        # The member's redrive leaves none for the admin.
        "POST /api/state/events/{eventId}/redrive": route(members, statuses=hidden | {"admin": 409}, **event),
        "POST /api/state/events/{eventId}/dismiss": route(members, statuses=hidden, sound=(200, 409), **event),
        # The recording has no intake request.
        "POST /api/state/events/{eventId}/handle": route(
            members, statuses=hidden | {"member": 409, "admin": 409}, sound=(409,), **event
        ),
        "GET /api/state/rules": route(admins),
        "GET /api/state/rules/{id}": route(admins, id="salaries"),
        "DELETE /api/state/rules/{id}": route(admins, id="salaries"),
        "PUT /api/state/rules/{id}": route(admins, rule, statuses=own, id="salaries"),
        "GET /api/state/wakes": route(workers),
        "POST /api/state/wakes/redrive": route(workers, {"since": "PT1S", "agent": "nobody"}),
        "GET /api/state/intake": route(workers),
        "GET /api/usage": route(admins),
        "GET /api/agent-runtime/metrics": route(admins),
        "GET /api/agent-runtime/history": route(admins),
        "POST /api/agent-runtime/metrics/reset": route(admins),
        "POST /api/agent-runtime/benchmark": route(admins, {"runs": 1}),
    }
