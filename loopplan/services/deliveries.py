"""Delivers a step's message to a channel or to an agent's gateway, and records each attempt in the run's events."""

from datetime import datetime
from functools import partial
from typing import Literal
from urllib.parse import quote

from loopplan.base import jsontext
from loopplan.base.settings import Settings
from loopplan.base.shapes import Actor, Model
from loopplan.connectors import webhooks
from loopplan.connectors.failures import DeliveryFailed
from loopplan.model.access import Caller
from loopplan.model.agents import Agent
from loopplan.model.channels import Channel, WebhookChannel, channel_identity, origin
from loopplan.model.directory import Member, Scope
from loopplan.model.jobs import Job, JobResult
from loopplan.model.messages import Event
from loopplan.model.runs import StepRecord, with_revision
from loopplan.model.step_requests import ApprovalRequest, NoticeRequest, Post
from loopplan.services.access import may_know_of_run
from loopplan.services.container import Services
from loopplan.services.runs.attempts import Attempt
from loopplan.services.runs.inbox import InboxItem, inbox_item
from loopplan.services.runs.lookups import GATEWAY, REMINDER
from loopplan.store import directory

_LONGEST_NUDGE = 1000


class Notice(Model):
    """A channel's message. Others may read a channel, so it has neither the step's token nor its input."""

    type: Literal["approval.requested", "approval.reminder", "member.notified", "member.mentioned", "message.posted"]
    client_message_id: str
    plan: str
    run_id: str
    step_id: str
    node_id: str
    text: str
    link: str | None
    """None for a member who could not open it."""
    member: str | None
    scope: str | None
    mentions: list[str]
    created_at: datetime

    @property
    def title(self) -> str:
        if self.type == "approval.requested":
            return f"Approval needed: {self.plan}"
        if self.type == "approval.reminder":
            return f"Approval still needed: {self.plan}"
        if self.type == "member.notified":
            return self.plan
        return f"{self.plan} mentions you in {self.scope}" if self.member else f"{self.plan} in {self.scope}"

    @property
    def prose(self) -> str:
        """The text, and the link as the last paragraph. A nudge is kept short, since the link leads to the rest."""
        if self.link is None:
            return self.text
        too_long = self.member and len(self.text) > _LONGEST_NUDGE
        return f"{self.text[:_LONGEST_NUDGE] + '…' if too_long else self.text}\n\n{self.link}"


class GatewayItem(InboxItem):
    callback_url: str


def notice_for(settings: Settings, step: StepRecord, owner: Member | Scope, occasion: str = "") -> Notice:
    """An approval may give many notices, each on an occasion of its own, and so with an id of its own."""
    request, member = step.request, owner.id if isinstance(owner, Member) else None
    assert isinstance(request, ApprovalRequest | NoticeRequest | Post)
    is_approval = isinstance(request, ApprovalRequest)
    post = request if isinstance(request, Post) else None
    if is_approval:
        kind = "approval.reminder" if occasion.startswith(REMINDER) else "approval.requested"
    else:
        kind = "member.notified" if not post else "member.mentioned" if member else "message.posted"
    return Notice(
        type=kind,
        client_message_id=step.client_message_id + (f"_{occasion}" if occasion else ""),
        plan=step.plan,
        run_id=step.run_id,
        step_id=step.step_id,
        node_id=step.node_id,
        text=request.text,
        link=_link(settings, "inbox", step.run_id, step.step_id)
        if is_approval
        else _link(settings, "runs", step.run_id),
        member=member,
        scope=post.scope if post else None,
        mentions=post.mentions if post else [],
        created_at=step.created_at,
    )


def gateway_item(settings: Settings, step: StepRecord) -> GatewayItem:
    url = _link(settings, "api", "runs", step.run_id, "steps", step.step_id, "callback")
    return GatewayItem(**dict(inbox_item(settings, step)), callback_url=url)


def _link(settings: Settings, *segments: str) -> str:
    return "/".join([settings.public_url.rstrip("/"), *(quote(segment, safe="") for segment in segments)])


async def deliver(attempt: Attempt) -> JobResult:
    """The effect of the jobs `deliver` and `nudge`."""
    job = attempt.job
    attempt.wanted = partial(_is_due, job)
    if not attempt.wanted(attempt.step):
        return JobResult()
    try:
        taker = await (_to_gateway(attempt) if job.target == GATEWAY else _to_channel(attempt))
    except DeliveryFailed as error:
        await record(attempt, "failed", error.message, error.code)
        raise
    await record(attempt, "succeeded" if taker else "skipped", taker or "it has been removed")
    return JobResult()


def _is_due(job: Job, step: StepRecord) -> bool:
    """A request for an answer goes out only while one is wanted. News of a message in a scope outlasts its step."""
    if job.target == GATEWAY or isinstance(step.request, ApprovalRequest):
        return step.status == "waiting"
    return job.kind == "nudge" or step.status != "fenced"


async def record(attempt: Attempt, outcome: str, message: str, code: str | None = None) -> None:
    services, job, step = attempt.services, attempt.job, attempt.step
    event = Event(
        type=f"{'nudge' if job.kind == 'nudge' else 'delivery'}.{outcome}",
        step_id=step.step_id,
        node_id=step.node_id,
        code=code,
        message=f"{job.target or 'a2a'}: {message}",
        attempt=job.attempt,
    )
    await services.journal.note(
        step.run_id, jsontext.digest([with_revision(job.key, job.opening), job.attempt, outcome])[:32], event
    )


async def responder_of(services: Services, step: StepRecord) -> Agent:
    assert step.actor
    agent = await directory.get(services.db, step.tenant, Agent, step.actor.id)
    if agent is None or agent.status != "active":
        raise DeliveryFailed("message.not_authorized", f'the agent "{step.actor.id}" is no longer active')
    return agent


async def _to_gateway(attempt: Attempt) -> str | None:
    """Like `_to_channel`, gives who took the message, or None if the way to them has been removed."""
    services, step = attempt.services, attempt.step
    agent = await responder_of(services, step)
    if not agent.gateway_url:
        return None
    return await _post(attempt, agent.gateway_url, agent.gateway_secret, gateway_item(services.settings, step))


async def _to_channel(attempt: Attempt) -> str | None:
    services, step = attempt.services, attempt.step
    kind, name, identity, *occasion = attempt.job.target.split("/")
    owner: Member | Scope | None
    if kind == Member.kind_name():
        owner = await directory.get(services.db, step.tenant, Member, name)
    else:
        owner = await directory.get(services.db, step.tenant, Scope, name)
    if owner is None or (channel := _channel_of(owner, identity)) is None:
        return None
    notice = notice_for(services.settings, step, owner, *occasion)
    if isinstance(owner, Member) and not isinstance(step.request, ApprovalRequest):
        reader = Caller(step.tenant, Actor(type="member", id=owner.id), owner.role)
        if not await may_know_of_run(services, reader, step.run_id):
            notice = notice.model_copy(update={"link": None})
    if isinstance(channel, WebhookChannel):
        return await _post(attempt, channel.webhook, channel.secret, notice)
    with services.bulkhead.take("notifier", channel.notifier):
        await attempt.begin()
        await services.notifiers.send(channel, notice.title, notice.prose)
    return f'the notifier "{channel.notifier}" took it'


def _channel_of(owner: Member | Scope, identity: str) -> Channel | None:
    # The runs of release 0.1.0 name a channel by its place in the list.
    named = ((channel, (channel_identity(channel), str(place))) for place, channel in enumerate(owner.channels))
    return next((channel for channel, names in named if identity in names), None)


async def _post(attempt: Attempt, stored_url: str, stored_secret: str | None, body: Notice | GatewayItem) -> str:
    services, step, http = attempt.services, attempt.step, await attempt.services.http()
    url, secret = services.cipher.decrypt(stored_url), stored_secret and services.cipher.decrypt(stored_secret)
    await services.bulkhead.wait_for_room(step.tenant, url)
    with services.bulkhead.take(step.tenant, url):
        await attempt.begin()
        await webhooks.post(http, url, secret, body.client_message_id, body.model_dump_json())
    return f"{origin(url)} took it"
