"""What each caller gets from every route, tool and page that can reach something private."""

from dataclasses import dataclass, field, replace
from typing import Any

from tests.access.scene import MAY_SEE

MEMBERS = ("stranger", "approver", "viewer", "starter")
IN_THE_RUN, READERS, STARTER = MEMBERS[1:], MEMBERS[2:], MEMBERS[3:]
KEYS = ("other tenant", "agent", *MEMBERS)
"""Every caller but the guest."""
NOT_THEIR_STEP = 403
"""What someone gets who answers a step that they may not know of."""


@dataclass(frozen=True)
class Try:
    statuses: dict[str, Any]
    shows: dict[str, set[str]] = field(default_factory=dict)
    """The markers that must be in each caller's response."""
    at: dict = field(default_factory=dict)
    query: dict = field(default_factory=dict)
    body: Any = None
    nothing_for: tuple[str, ...] = ()
    """Those who may know of the runs, but must not learn that they match this search."""
    also_shows: dict[str, set[str]] = field(default_factory=dict)
    """What a caller may see here and nowhere else."""


def attempt(allowed, shows="", query=None, body=None, rest=404, but=None, nothing_for=(), **at):
    """Those who are allowed get 200, and as many of the markers in `shows` as they may see."""
    statuses = {caller: 200 if caller in allowed else rest for caller in MAY_SEE} | (but or {})
    seen = {caller: set(shows.split()) & MAY_SEE[caller] for caller in allowed if caller not in nothing_for}
    return Try(statuses, seen, at, query or {}, body, nothing_for)


def listing(shows="", query=None, **more):
    return attempt(KEYS, shows, query, rest=403, **more)


def by_role(allowed=(), **more):
    """The other tenant's caller is an admin, who finds none of this tenant's things."""
    return attempt(allowed, rest=403, but={"other tenant": 404 if more.keys() - {"query", "body"} else 200}, **more)


GUEST = {"guest": 403}
_REFUSED_THOUGH_SEEN = {"approver": 403, "viewer": 403}
_FOR_ADMINS = dict.fromkeys(IN_THE_RUN, 403)
_STATE = "OPEN_PATH OPEN_VALUE RULED_PATH RULED_VALUE"
_RULED_ENTRY, _OPEN_ENTRY = "tasks/RULED_PATH_/requests/fit", "tasks/OPEN_PATH_/requests/fit"


def _searches():
    filters = [{}, {"plan": "raise"}, {"status": "failed"}, {"plan": "raise", "status": "running"}, {"key": "raise-0"}]
    filters += [{"q": "RAISE 0"}, {"startedBy": "sam"}, {"since": "2020-01-01"}]
    return [*(listing("RUN", query) for query in filters), listing("RUN", {"q": "input"}, nothing_for=("approver",))]


def _waiting_on():
    return [
        listing("RUN", {"waitingOn": "ana"}),
        listing("RUN", {"waitingOn": "colleague_"}, nothing_for=("approver",)),
        listing("RUN", {"waitingOn": "colleague_", "key": "raise-0"}, nothing_for=("approver",)),
    ]


def _runs(scene, name="id"):
    return [
        attempt(IN_THE_RUN, "RUN INPUT VARIABLE", **{name: scene.running}),
        attempt(IN_THE_RUN, "RUN ERROR", **{name: scene.failed}),
        attempt(IN_THE_RUN, "RUN OUTPUT", **{name: scene.succeeded}),
    ]


def _same_key():
    body = {"plan": "raise", "key": "raise-0", "input": {"salary": "1"}}
    statuses = dict.fromkeys(MAY_SEE, 409) | {"guest": 403, "other tenant": 404}
    return Try(statuses, {caller: {"RUN"} for caller in IN_THE_RUN}, body=body)


def _answer(scene, body):
    """To a step that is none of the callers'."""
    but = {"other tenant": 404, "guest": 403, "viewer": 403, "starter": 403}
    return attempt((), body=body, rest=NOT_THEIR_STEP, but=but, id=scene.running, stepId="countersign")


def _steps(run):
    """The text of a message is part of the step that sent it, so the starter reads it without being in its scope."""
    tried = attempt(IN_THE_RUN, "OWN_STEP OTHER_STEP", id=run)
    return replace(tried, also_shows={"starter": {"MESSAGE"}})


def _inbox(scene):
    """The approver's steps are waiting in one run and decided in another."""
    own = ({}, {"runId": scene.running}, {"q": "own"}, {"plan": "raise"}, {"status": "decided"})
    others = ({"q": "other"}, {"q": "other", "status": "decided"})
    return [
        *(listing("RUN OWN_STEP", query, nothing_for=READERS) for query in own),
        *(listing("", query, nothing_for=IN_THE_RUN) for query in others),
    ]


def _team_pages():
    """Any member looks at the team. Only admins change it, except for what is a member's own."""
    member = {"id": "colleague_"}
    away = {"until": "2999-01-01", "delegate": "admin"}
    forms = {"": {"role": "member"}, "/away": away, "/duty": {"onDuty": "no"}}
    forms |= {f"/{name}": {} for name in ("back", "invite", "sign-out", "unlink", "remove")}
    return {
        "GET /members": [by_role(MEMBERS)],
        "GET /members/{id}": [by_role(MEMBERS, **member)],
        "GET /scopes": [by_role(MEMBERS)],
        "GET /scopes/{id}": [by_role(MEMBERS, id="payroll")],
        "GET /invitations": [by_role()],
        "GET /keys": [by_role()],
        "POST /members": [by_role(body={"id": "newcomer", "role": "member"})],
        **{f"POST /members/{{id}}{path}": [by_role(body=body, **member)] for path, body in forms.items()},
        "POST /members/{id}/reassign": [by_role(body={"to": "admin"}, **member)],
        "POST /scopes": [by_role(body={"id": "new"})],
        "POST /scopes/{id}": [by_role(body={"type": "member", "add": "admin"}, id="payroll")],
        "POST /keys": [by_role(body={"type": "member", "holder": "admin"})],
        "POST /keys/{id}/revoke": [by_role(id="key_none")],
        "POST /invitations/{id}/revoke": [by_role(id="inv_none")],
    }


def _recovery_pages(scene):
    failed, running, plan = {"id": scene.failed}, {"id": scene.running}, {"name": "raise"}
    chosen = {f"run:{scene.failed}": "yes"}
    return {
        "GET /runs/{id}/steps": [
            attempt(READERS, "RUN", **running),
            attempt(READERS, "OTHER_STEP ERROR", {"nodeId": "countersign"}, **failed),
        ],
        "GET /runs/{id}/steps/{stepId}": [attempt(READERS, "OWN_STEP", **running, stepId="approve")],
        "GET /runs/{id}/resume": [attempt(STARTER, "RUN", but=_REFUSED_THOUGH_SEEN, **failed)],
        "GET /runs/{id}/rerun": [attempt(STARTER, "RUN", but=_REFUSED_THOUGH_SEEN, **failed)],
        "GET /runs/{id}/migrate": [attempt((), but=_FOR_ADMINS, **running)],
        "GET /plans/{name}/compare": [by_role(MEMBERS, **plan)],
        "GET /plans/{name}/resume": [by_role(MEMBERS, shows="RUN", nothing_for=("approver",), **plan)],
        "GET /plans/{name}/migrate": [by_role(**plan)],
        "POST /runs/{id}/resume": [attempt((), but=_REFUSED_THOUGH_SEEN | {"starter": 409}, **failed)],
        "POST /runs/{id}/migrate": [attempt((), but=_FOR_ADMINS, **running)],
        "POST /plans/{name}/resume": [by_role(MEMBERS, body=chosen, **plan)],
        "POST /plans/{name}/migrate": [by_role(body=chosen, **plan)],
    }


def routes(scene):
    """In order, with those that change something last. Any other route must show nobody a marker."""
    steps, sessions = "/api/runs/{id}/steps/{stepId}", "/api/gateway/dialogue/sessions/{id}"
    not_theirs = {"agent": 403}
    return {
        "GET /api/runs": [*_searches(), *_waiting_on()],
        "GET /api/runs/{id}": _runs(scene),
        "GET /api/runs/{id}/events": [attempt(READERS, "ERROR", id=scene.failed)],
        "GET /api/runs/{id}/steps": [_steps(scene.running), _steps(scene.failed)],
        "POST /api/runs/{id}/resume": [
            attempt((), body={"dryRun": True}, but=_REFUSED_THOUGH_SEEN | {"starter": 409}, id=scene.failed)
        ],
        "POST /api/runs/{id}/migrate": [
            attempt((), body={"version": 1, "dryRun": True}, but=dict.fromkeys(IN_THE_RUN, 403), id=scene.running)
        ],
        "GET /api/inbox": _inbox(scene),
        "GET /api/scopes/{id}/messages": [attempt(("viewer",), "MESSAGE", id="payroll")],
        "GET /api/state/entries": [listing(_STATE), listing("RULED_VALUE", {"prefix": f"/{_RULED_ENTRY}"})],
        "GET /api/state/entries/{path}": [
            attempt(MEMBERS, "OPEN_VALUE", path=_OPEN_ENTRY),
            attempt(STARTER, "RULED_VALUE", path=_RULED_ENTRY),
        ],
        "GET /api/state/events": [
            listing("OPEN_VALUE", {"namespace": "/tasks/OPEN_PATH_"}),
            listing("RULED_VALUE", {"namespace": "/tasks/RULED_PATH_"}),
        ],
        "GET /api/state/events/{eventId}": [
            attempt(MEMBERS, "OPEN_VALUE", eventId=scene.open_event),
            attempt(STARTER, "RULED_VALUE", eventId=scene.event),
        ],
        "GET /api/state/events/{eventId}/wakes": [attempt(STARTER, "RULED_PATH", eventId=scene.event)],
        "GET /api/state/wakes": [listing("OPEN_PATH RULED_PATH", {"status": one}) for one in ("failed", "ready")],
        "GET /api/state/intake": [listing(_STATE)],
        f"GET {sessions}": [attempt(STARTER, "SESSION", but=not_theirs, id=scene.session)],
        "POST /api/runs": [_same_key()],
        f"POST {steps}/decision": [_answer(scene, {"decision": "approved", "idempotencyKey": "k"})],
        f"POST {steps}/callback": [_answer(scene, {"output": {}, "idempotencyKey": "k"})],
        f"POST {steps}/reassign": [_answer(scene, {"to": "stan"})],
        "POST /api/members/{id}/reassign": [
            attempt(("other tenant",), body={"to": "admin"}, rest=403, id="colleague_")
        ],
        f"POST {steps}/heartbeat": [
            attempt((), but=dict.fromkeys(("guest", *READERS), 403), id=scene.running, stepId="countersign")
        ],
        "PUT /api/state/entries/{path}": [
            attempt(("other tenant", "starter"), body={"value": 1}, rest=403, path=_OPEN_ENTRY)
        ],
        "POST /api/state/batch": [
            attempt(("other tenant", "starter"), body={"writes": [{"path": _OPEN_ENTRY, "value": 2}]}, rest=403)
        ],
        "POST /api/state/events/{eventId}/handle": [attempt(STARTER, "RULED_PATH", eventId=scene.intake_event)],
        "POST /api/state/wakes/redrive": [listing(body={"since": "P1D", "plan": "none"})],
        "POST /api/state/events/{eventId}/dismiss": [attempt(STARTER, "RULED_PATH", eventId=scene.event)],
        "POST /api/state/events/{eventId}/redrive": [attempt((), but={"starter": 409}, eventId=scene.event)],
        "POST /api/runs/{id}/rerun": [attempt(STARTER, but=_REFUSED_THOUGH_SEEN, id=scene.failed)],
        "POST /api/runs/{id}/cancel": [attempt(STARTER, "INPUT", but=_REFUSED_THOUGH_SEEN, id=scene.running)],
        f"DELETE {sessions}": [attempt(STARTER, "SESSION", but=not_theirs, id=scene.session)],
    }


def tools(scene):
    """A tool's arguments are `at`, `query` and `body` together. A guest is refused before any tool is called."""
    call_back = _answer(scene, {"output": {}, "idempotencyKey": "k"})
    return {
        "validate_plan": [listing(body={"source": "{}"})],
        "list_runs": _searches(),
        "read_run": [Try(one.statuses | GUEST, one.shows, one.at) for one in _runs(scene, "runId")],
        "read_inbox": [listing("RUN OWN_STEP", nothing_for=READERS)],
        "start_run": [_same_key()],
        "call_back": [
            Try(call_back.statuses, at={"runId": scene.running, "stepId": "countersign"}, body=call_back.body)
        ],
    }


def pages(scene):
    """An agent cannot sign in. A form that is accepted leads to a page, which counts as its response."""
    people, run = tuple(MAY_SEE), {"id": scene.running}
    ruled, chat = {"eventId": scene.event}, {"id": scene.session}
    not_their_step = {"but": dict.fromkeys(READERS, 403), "stepId": "countersign", **run}
    return {
        "GET /": [attempt(people)],
        "GET /static/{name}": [attempt(people, name="logo.svg")],
        "GET /sign-in": [attempt(people)],
        "GET /sign-in/oidc": [attempt(())],
        "GET /sign-in/oidc/callback": [attempt((), rest=403)],
        "GET /sign-in/teams": [attempt((), rest=403)],
        "POST /sign-in/teams": [attempt((), body={"tenant": scene.tenant}, rest=403)],
        **_team_pages(),
        **_recovery_pages(scene),
        "GET /inbox": _inbox(scene),
        "GET /inbox/{id}/{stepId}/reassign": [
            attempt(IN_THE_RUN, "OWN_STEP", **run, stepId="approve"),
            attempt(READERS, "OTHER_STEP", **run, stepId="countersign"),
        ],
        "GET /inbox/{id}/{stepId}": [
            attempt(IN_THE_RUN, "OWN_STEP", **run, stepId="approve"),
            attempt(READERS, "OTHER_STEP", **run, stepId="countersign"),
            attempt(READERS, "OTHER_STEP", id=scene.failed, stepId="countersign"),
        ],
        "GET /runs": [*_searches(), *_waiting_on()],
        "GET /runs/{id}": [*_runs(scene), attempt(IN_THE_RUN, "OWN_STEP OTHER_STEP", **run)],
        "GET /plans": [by_role(MEMBERS)],
        "GET /plans/{name}": [by_role(MEMBERS, name="raise")],
        "GET /chat": [attempt(people, "SESSION")],
        "GET /chat/requests": [attempt(people)],
        "GET /chat/{id}": [attempt(STARTER, "SESSION", **chat)],
        "GET /state": [listing(_STATE)],
        "GET /state/intake": [listing("OPEN_VALUE RULED_VALUE")],
        "GET /state/wakes": [listing("OPEN_PATH RULED_PATH")],
        "GET /state/events/{eventId}": [attempt(STARTER, "RULED_VALUE", **ruled)],
        "GET /state/rules": [by_role()],
        "GET /audit": [by_role()],
        "GET /audit/export": [by_role()],
        "GET /connections": [by_role()],
        "GET /connections/hooks": [by_role()],
        "GET /dashboard/agent-runtime": [by_role()],
        "POST /dashboard/agent-runtime": [by_role()],
        "POST /dashboard/agent-runtime/reset": [by_role()],
        "POST /connections/{id}/remove": [by_role(id="erp")],
        "POST /connections/hooks/{id}/remove": [by_role(id="ci")],
        "POST /state/rules/{id}/remove": [by_role(id="closed")],
        "POST /plans/{name}/retire": [by_role(name="raise")],
        "POST /plans/{name}": [
            Try(
                _same_key().statuses, _same_key().shows, {"name": "raise"}, body={"key": "raise-0", "input.salary": "1"}
            )
        ],
        "POST /inbox/{id}/{stepId}": [attempt((), body={"decision": "approved"}, **not_their_step)],
        "POST /inbox/{id}/{stepId}/reassign": [_answer(scene, {"to": "stan"})],
        "POST /state/events/{eventId}/handle": [attempt(STARTER, eventId=scene.intake_event)],
        "POST /state/wakes/redrive": [listing(body={"since": "P1D", "plan": "none"})],
        "POST /state/events/{eventId}/dismiss": [attempt(STARTER, **ruled)],
        "POST /state/events/{eventId}/redrive": [attempt(STARTER, **ruled)],
        "POST /runs/{id}/rerun": [attempt(STARTER, but=_REFUSED_THOUGH_SEEN, id=scene.failed)],
        "POST /runs/{id}/cancel": [attempt(STARTER, "INPUT", but=_REFUSED_THOUGH_SEEN, **run)],
        "POST /chat": [attempt(people, body={"agent": "desk"}, but={"other tenant": 404})],
        # This deployment has no model.
        "POST /chat/{id}/turns": [attempt((), body={"text": "Hi"}, but={"starter": 503}, **chat)],
        "POST /chat/{id}/confirm": [attempt(STARTER, body={"proposal": "none"}, **chat)],
        "POST /chat/{id}/withdraw": [attempt(STARTER, body={"proposal": "none"}, **chat)],
        "POST /chat/{id}/close": [attempt(STARTER, **chat)],
        "POST /sign-in": [attempt((), body={"key": "wrong"}, rest=403)],
        "POST /sign-out": [attempt(people)],
    }
