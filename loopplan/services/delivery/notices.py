"""What is sent about a step: to a channel, and to an agent's gateway."""

from datetime import datetime
from typing import Literal
from urllib.parse import quote

from loopplan.base.settings import Settings
from loopplan.base.shapes import Model
from loopplan.model.directory import Member, Scope
from loopplan.model.runs import StepRecord
from loopplan.model.step_requests import ApprovalRequest, Post
from loopplan.services.runs.queries import InboxItem, inbox_item

_LONGEST_NUDGE = 1000


class Notice(Model):
    """A channel's message. Others may read a channel, so it has neither the step's token nor its input."""

    type: Literal["approval.requested", "member.mentioned", "message.posted"]
    client_message_id: str
    plan: str
    run_id: str
    step_id: str
    node_id: str
    text: str
    link: str
    member: str | None
    scope: str | None
    mentions: list[str]
    created_at: datetime

    @property
    def title(self) -> str:
        if self.type == "approval.requested":
            return f"Approval needed: {self.plan}"
        return f"{self.plan} mentions you in {self.scope}" if self.member else f"{self.plan} in {self.scope}"

    @property
    def prose(self) -> str:
        """The text, and the link as the last paragraph. A nudge is kept short, since the link leads to the rest."""
        too_long = self.member and len(self.text) > _LONGEST_NUDGE
        return f"{self.text[:_LONGEST_NUDGE] + '…' if too_long else self.text}\n\n{self.link}"


class GatewayItem(InboxItem):
    callback_url: str


def notice(settings: Settings, step: StepRecord, owner: Member | Scope) -> Notice:
    ask, member = step.ask, owner.id if isinstance(owner, Member) else None
    assert isinstance(ask, ApprovalRequest | Post)
    post = ask if isinstance(ask, Post) else None
    return Notice(
        type="approval.requested" if not post else "member.mentioned" if member else "message.posted",
        client_message_id=step.client_message_id,
        plan=step.plan,
        run_id=step.run_id,
        step_id=step.step_id,
        node_id=step.node_id,
        text=ask.text,
        link=_link(settings, "runs", step.run_id) if post else _link(settings, "inbox", step.run_id, step.step_id),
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
