"""What waits for a member or an agent."""

from datetime import datetime
from typing import Literal

from loopplan.base import jsontext
from loopplan.base.settings import Settings
from loopplan.base.shapes import Actor, JsonObject, Model, Page
from loopplan.language.fields import Fields, json_schema
from loopplan.model.access import Caller
from loopplan.model.runs import StepRecord
from loopplan.model.step_requests import CallbackRequest
from loopplan.model.verdict import find_seat
from loopplan.services.access import approver_of
from loopplan.services.container import Services
from loopplan.services.runs import tokens
from loopplan.store import steps
from loopplan.store.steps import InboxFilter


class GivenAnswer(Model):
    decision: str | None
    comment: str | None
    form: JsonObject | None


class InboxItem(Model):
    kind: Literal["approval", "callback"]
    run_id: str
    step_id: str
    node_id: str
    plan: str
    text: str
    input: JsonObject
    token: str | None
    """None once the caller has decided."""
    temporal_namespace: str
    client_message_id: str
    created_at: datetime
    revision: int
    deadline: datetime | None = None
    scope: str | None = None
    work_scope: str | None = None
    related_scopes: list[str] | None = None
    output_schema: JsonObject | None = None
    started_by: Actor | None = None
    """This and the rest are for an approval."""
    key: str | None = None
    form: Fields | None = None
    initial: JsonObject | None = None
    outcomes: list[str] | None = None
    quorum: int | None = None
    approved_by: list[str] | None = None
    on_behalf_of: str | None = None
    """The member who is away, if the caller is asked as their delegate."""
    answer: GivenAnswer | None = None
    """The caller's own, among the items that they have decided."""


def inbox_item(settings: Settings, step: StepRecord) -> InboxItem:
    """A callback as its responder sees it, token included."""
    assert isinstance(step.request, CallbackRequest)
    return _item(settings, step, token=tokens.token_of(settings, step), output_schema=json_schema(step.request.output))


def _approval_item(settings: Settings, step: StepRecord, member: Actor, number: int) -> InboxItem:
    seat, given = step.seats[number], None
    if vote := seat.vote:
        given = GivenAnswer(decision=vote.decision, comment=vote.comment, form=vote.form and jsontext.loads(vote.form))
    return _item(
        settings,
        step,
        token=None if vote else tokens.token_of_voter(settings, step, member, number),
        quorum=step.approval.quorum or 1,
        approved_by=[one.actor.id for one in step.votes if one.decision == "approved"],
        on_behalf_of=None if seat.holder == member.id else seat.holder,
        answer=given,
    )


def _item(settings: Settings, step: StepRecord, **own: object) -> InboxItem:
    item = dict(step) | dict(step.request) | {"input": step.input, "answer": None} | own
    return InboxItem(**item, client_message_id=step.client_message_id, temporal_namespace=settings.temporal_namespace)


async def read_inbox(
    services: Services, caller: Caller, only: InboxFilter, cursor: str | None, limit: int, wait: float = 0
) -> Page[InboxItem]:
    caller.require("member", "agent")
    settings, db = services.settings, services.db

    async def read() -> Page[InboxItem]:
        if caller.actor.type == "agent":
            found = await steps.inbox(db, caller.tenant, [caller.actor], only, cursor, limit)
            return Page(items=[inbox_item(settings, step) for step in found.items], next=found.next)
        return await open_approvals(services, caller, only, cursor, limit)

    topic = steps.inbox_topic(caller.tenant, caller.actor, only.run_id)
    return await db.changes.until(topic, read, lambda page: page.items, wait)


async def open_approvals(
    services: Services, caller: Caller, only: InboxFilter, cursor: str | None, limit: int
) -> Page[InboxItem]:
    """A delegate's inbox takes in those of the members who are away, less the approvals that they may not decide."""
    reader, items = await approver_of(services, caller), list[InboxItem]()
    holders = [caller.actor, *(Actor(type="member", id=name) for name in reader.represented)]
    while True:
        found = await steps.inbox(services.db, caller.tenant, holders, only, cursor, limit - len(items))
        for step in filter(reader.may_decide, found.items):
            items.append(_approval_item(services.settings, step, caller.actor, reader.seat_in(step) or 0))
        if not (cursor := found.next) or len(items) == limit:
            return Page(items=items, next=cursor)


async def read_decided(
    services: Services, caller: Caller, only: InboxFilter, cursor: str | None, limit: int
) -> Page[InboxItem]:
    caller.require("member", "agent")
    found = await steps.decided(services.db, caller.tenant, caller.actor, only, cursor, limit)
    settings, member = services.settings, caller.actor
    items = [_approval_item(settings, step, member, find_seat(step.seats, member.id) or 0) for step in found.items]
    return Page(items=items, next=found.next)
