"""The entries of a tenant's audit. Pure."""

from datetime import datetime
from typing import Literal

from loopplan.base import jsontext
from loopplan.base.shapes import Actor, JsonObject, Model
from loopplan.language.steps.registry import EFFECT_TYPES
from loopplan.model.access import Credential
from loopplan.model.directory import Listed
from loopplan.model.messages import Event
from loopplan.model.runs import MessageRecord, StepRecord
from loopplan.model.secrets import secrets_in

Category = Literal["action", "effect", "change"]
"""What someone did to a run, what a run did, and what someone did to the tenant's plans and directory."""

VOTE = "answer.applied"
_CHANGES_OF_SEATS = ("approval.reassigned", "approval.escalated")
_ACTIONS_ON_RUNS = ("run.cancelled", "run.rerun", "run.resumed", "run.migrated", "run.undoing")
ACTIONS = (VOTE, *_CHANGES_OF_SEATS, *_ACTIONS_ON_RUNS)
EFFECTS = ("notice", *(kind for kind in EFFECT_TYPES if kind not in ("read_state", "wait_for_state")))
"""The kinds of step that reach outside their run. A message in a scope is audited by its own record."""


class AuditFilter(Model):
    since: datetime | None = None
    until: datetime | None = None
    actor: str | None = None
    plan: str | None = None
    category: Category | None = None


class AuditEntry(Model):
    id: str
    """It never changes, and serves as a cursor."""
    at: datetime
    category: Category
    type: str
    actor: Actor | None = None
    on_behalf_of: str | None = None
    credential: Credential | None = None
    plan: str | None = None
    run_id: str | None = None
    step_id: str | None = None
    subject: str | None = None
    """The id of what was changed, or where an effect went."""
    details: JsonObject = {}


def is_action(event: Event) -> bool:
    """An agent's callback is no decision, and a child run that its parent's step gives up has no actor."""
    if event.type == VOTE:
        return event.actor is not None and event.actor.type == "member"
    return event.type in _CHANGES_OF_SEATS or (event.type in _ACTIONS_ON_RUNS and event.actor is not None)


def of_action(event: Event) -> JsonObject:
    """This and the next three give the part of an entry that says what happened."""
    details = event.model_dump(mode="json", include={"to", "message"}, exclude_none=True)
    who = {"actor": event.actor, "on_behalf_of": event.on_behalf_of, "credential": event.credential}
    return who | {"type": event.type, "step_id": event.step_id, "details": details}


def of_decision(event: Event, step: StepRecord) -> JsonObject | None:
    if not (vote := next((one for one in step.votes if one.actor == event.actor), None)):
        return None
    asked = step.approval
    details = {
        "decision": vote.decision,
        "comment": vote.comment,
        "text": asked.text,
        "input": step.input,
        "form": asked.model_dump(mode="json", include={"form"}, exclude_none=True).get("form"),
        "initial": asked.initial or None,
        "submitted": vote.form and jsontext.loads(vote.form),
        "revision": step.revision,
        "quorum": asked.quorum or 1,
        "key": step.key,
        "startedBy": step.started_by and step.started_by.model_dump(),
    }
    return of_action(event) | {"type": "approval.decided", "details": details}


def of_effect(step: StepRecord) -> JsonObject:
    request = step.request.model_dump(mode="json", exclude={"kind", "output", "retry"}, exclude_none=True)
    if "headers" in request:
        # A plan may pass a token on in a header of its own.
        request["headers"] = [name for name, _ in request["headers"]]
    if step.input:
        request["input"] = step.input
    subject = next(
        (request[name] for name in ("connection", "tool", "agent", "model", "path") if name in request), None
    )
    details = {"outcome": step.port or step.status, "request": request} | (
        {"isUndo": True} if step.undo_execution else {}
    )
    return _by_run(step.run_id, step.step_id) | {"type": step.request.kind, "subject": subject, "details": details}


def of_message(message: MessageRecord) -> JsonObject:
    details = {"outcome": "completed", "request": message.model_dump(include={"text", "mentions"})}
    return _by_run(message.run_id, message.step_id) | {"type": "message", "subject": message.scope, "details": details}


def _by_run(run_id: str, step_id: str) -> JsonObject:
    return {"actor": Actor(type="run", id=run_id), "step_id": step_id}


def difference(old: Listed | None, new: Listed | None) -> JsonObject:
    """The fields that differ, as the API shows them, and the names of the secrets that were written."""
    before, after = (document.shown() if document else {} for document in (old, new))
    differing = [name for name in after | before if name not in ("kind", "id") and before.get(name) != after.get(name)]
    had = _secrets(old)
    parts = {
        "before": {name: before[name] for name in differing if name in before},
        "after": {name: after[name] for name in differing if name in after},
        "secretsWritten": [path for path, stored in _secrets(new).items() if stored != had.get(path)],
        "secretsRemoved": [path for path in had if path not in _secrets(new)],
    }
    return {name: part for name, part in parts.items() if part}


def _secrets(document: Listed | None) -> dict[str, str]:
    found = secrets_in(document.model_dump(mode="json"), document.secret_paths) if document else ()
    return {".".join(map(str, path)): holder[key] for holder, key, path in found}
