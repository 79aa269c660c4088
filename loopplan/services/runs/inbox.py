"""What waits for a member or an agent."""

from datetime import datetime
from typing import Literal

from loopplan.base.settings import Settings
from loopplan.base.shapes import JsonObject, Model, Page
from loopplan.language.fields import json_schema
from loopplan.model.access import Caller
from loopplan.model.runs import StepRecord
from loopplan.model.step_requests import ApprovalRequest, CallbackRequest
from loopplan.services.container import Services
from loopplan.services.runs import tokens
from loopplan.store import steps


class InboxItem(Model):
    kind: Literal["approval", "callback"]
    run_id: str
    step_id: str
    node_id: str
    plan: str
    text: str
    input: JsonObject
    token: str
    temporal_namespace: str
    client_message_id: str
    created_at: datetime
    scope: str | None = None
    work_scope: str | None = None
    related_scopes: list[str] | None = None
    output_schema: JsonObject | None = None


def inbox_item(settings: Settings, step: StepRecord) -> InboxItem:
    """A step as its actor sees it, token included."""
    request = step.request
    assert isinstance(request, ApprovalRequest | CallbackRequest)
    item = dict(step) | dict(request) | {"token": tokens.token_of(settings, step), "input": step.input}
    item["temporal_namespace"] = settings.temporal_namespace
    schema = json_schema(request.output) if isinstance(request, CallbackRequest) else None
    return InboxItem(**item, client_message_id=step.client_message_id, output_schema=schema)


async def read_inbox(
    services: Services, caller: Caller, run_id: str | None, cursor: str | None, limit: int, wait: float = 0
) -> Page[InboxItem]:
    caller.require("member", "agent")
    db = services.db
    found = await db.changes.until(
        steps.inbox_topic(caller.tenant, caller.actor, run_id),
        lambda: steps.inbox(db, caller.tenant, caller.actor, run_id, cursor, limit),
        lambda page: page.items,
        wait,
    )
    return Page(items=[inbox_item(services.settings, step) for step in found.items], next=found.next)
