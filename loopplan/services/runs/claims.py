"""Claims, which let several workers share one agent's inbox. Work is done at least once: the first callback wins."""

import time
from collections.abc import Awaitable, Callable
from datetime import datetime, timedelta
from typing import Annotated

from pydantic import Field

from loopplan.base import clock, limits
from loopplan.base.errors import ApiError, forbidden
from loopplan.base.shapes import Key, Model, StrictModel
from loopplan.language.fields import Id
from loopplan.model.access import Caller
from loopplan.model.verdict import Verdict
from loopplan.services.access import may_know_of_step
from loopplan.services.container import Services
from loopplan.services.runs.inbox import InboxItem, inbox_item
from loopplan.store import claims, steps
from loopplan.store.changes import SWEEP_SECONDS

_LeaseSeconds = Annotated[float, Field(ge=1, le=86_400)]


class ClaimRequest(StrictModel):
    wait: Annotated[float, Field(ge=0, description="Seconds to wait for a first item; more than 60 is 60")] = 0
    limit: Annotated[int, Field(ge=1, le=100)] = 1
    lease_seconds: _LeaseSeconds = 60
    node_ids: Annotated[list[Id], Field(max_length=1000, description="Only the steps of these nodes")] | None = None


class ClaimedItem(InboxItem):
    claim_id: str
    claimed_until: datetime


class Claimed(Model):
    items: list[ClaimedItem]


class Heartbeat(StrictModel):
    claim_id: Key | None = None
    """Without it, whatever claim the step has is extended."""
    lease_seconds: _LeaseSeconds | None = None
    """By default, as in the claim."""


class Extended(Model):
    claim_id: str
    claimed_until: datetime


async def claim(
    services: Services, caller: Caller, request: ClaimRequest, has_left: Callable[[], Awaitable[bool]]
) -> Claimed:
    """`has_left` tells whether the caller has hung up, because nobody would work on what was claimed for them."""
    if caller.role != "agent":
        raise forbidden("only an agent claims work")
    db, inbox = services.db, (caller.tenant, caller.actor, request.node_ids)
    deadline = time.monotonic() + min(request.wait, limits.LONG_POLL_SECONDS)
    while True:
        with db.changes.listen(steps.inbox_topic(caller.tenant, caller.actor)) as announced:
            taken = await claims.take(db, *inbox, request.limit, request.lease_seconds)
            if taken or (left := deadline - time.monotonic()) <= 0 or db.changes.draining:
                break
            if expiry := await claims.first_expiry(db, *inbox):
                left = min(left, (expiry - clock.now()).total_seconds())
            await announced.wait(min(left, SWEEP_SECONDS))
        if await has_left():
            break
    items = (dict(step) | dict(inbox_item(services.settings, step)) for step in taken)
    return Claimed(items=[ClaimedItem(**item) for item in items])


async def heartbeat(services: Services, caller: Caller, run_id: str, step_id: str, beat: Heartbeat) -> Extended:
    caller.require("member", "agent")
    step = await steps.get(services.db, run_id, step_id)
    if not step or not await may_know_of_step(services, caller, step):
        raise Verdict.NOT_STARTED.refusal()
    if step.actor != caller.actor:
        raise Verdict.FORBIDDEN.refusal()
    if step.status != "waiting":
        raise ApiError(410, "step.fenced", "the step is no longer waiting")
    claim_id = beat.claim_id or step.claim_id
    until = clock.now() + timedelta(seconds=beat.lease_seconds or step.lease_seconds or 0)
    if not (claim_id and await claims.extend(services.db, step, claim_id, until)):
        raise ApiError(410, "claim.lost", "the step is not held under this claim; another worker may have taken it")
    return Extended(claim_id=claim_id, claimed_until=until)
