"""Starting runs: first the record, then the workflow under the run's id. The outbox covers a crash in between."""

import logging
import secrets
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Annotated

from pydantic import Field
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError

from loopplan.base import clock, jsontext
from loopplan.base.errors import ApiError, forbidden
from loopplan.base.shapes import Actor, JsonObject, Key, Name, StrictModel
from loopplan.infra.fairness import FairShare, fair_queueing
from loopplan.language.fields import Nonconforming, conform_fields
from loopplan.language.plan import Plan
from loopplan.model.access import Caller
from loopplan.model.agents import Agent
from loopplan.model.directory import Member
from loopplan.model.messages import ENGINE, RUN_WORKFLOW, RunStart
from loopplan.model.runs import RunRecord
from loopplan.services.access import duplicate
from loopplan.services.container import Services
from loopplan.services.runs.plans import Published
from loopplan.store import directory, runs
from loopplan.store.database import Database, StoreError

log = logging.getLogger(__name__)

RPC_TIMEOUT = timedelta(seconds=3)
EXECUTION_MEMO = "execution"
_BEGINS_WITHIN_SECONDS = 2.5
LEFT_TO_THE_STARTER = timedelta(seconds=5)


class RunRequest(StrictModel):
    plan: Name
    version: Annotated[int, Field(ge=1, lt=2**31)] | None = None
    input: JsonObject = {}
    key: Key | None = None
    on_behalf_of: Name | None = Field(None, exclude_if=lambda member: member is None)


@dataclass(frozen=True)
class Origin:
    """Who or what starts a run."""

    tenant: str
    actor: Actor
    idempotency_key: str | None = None
    """With the same actor and key, a start gives the same run for good."""
    caller: Caller | None = None
    """Who asked for it, unless it is the state layer. Only a start that someone asks for is held to `startableBy`."""
    via: Actor | None = None
    """The agent that starts the run on the actor's behalf."""
    trigger_depth: int | None = None
    reply_to: JsonObject | None = None
    rerun_of: str | None = None
    first_attempt: str | None = None
    """For a rerun: the run at the head of its chain of reruns."""


async def start_run(services: Services, caller: Caller, request: RunRequest, idempotency_key: str | None) -> RunRecord:
    caller.require("member", "agent")
    origin = Origin(caller.tenant, caller.actor, idempotency_key, caller)
    if request.on_behalf_of is not None:
        origin = replace(origin, actor=Actor(type="member", id=request.on_behalf_of), via=caller.actor)
    return await start(services, origin, request)


async def _check_may_act_for(services: Services, caller: Caller, member_id: str) -> None:
    agent = await directory.get(services.db, caller.tenant, Agent, caller.actor.id) if caller.role == "agent" else None
    if not (agent and agent.acts_for_members):
        raise forbidden("only an agent whose profile has `actsForMembers: true` may use `onBehalfOf`")
    member = await directory.get(services.db, caller.tenant, Member, member_id)
    if not member or not member.on_duty or member.role == "guest":
        raise forbidden(f'`onBehalfOf` must name a member who is on duty and is no guest, and "{member_id}" is not one')


async def start(services: Services, origin: Origin, request: RunRequest, guard: runs.Guard | None = None) -> RunRecord:
    run = await record(services, origin, request, guard)
    try:
        await launch(services, run)
    except (RPCError, StoreError) as error:
        log.warning("run %s is left to the outbox: %s", run.run_id, error)
    return run


async def record(services: Services, origin: Origin, request: RunRequest, guard: runs.Guard | None = None) -> RunRecord:
    """Accept a run, or find the one that this idempotency key was given before."""
    db = services.db
    jsontext.check_size(request.input, "the input")
    start_key = request_digest = None
    if origin.idempotency_key:
        start_key = jsontext.digest(
            [origin.tenant, str(origin.via or origin.actor), bool(origin.caller), origin.idempotency_key]
        )
        request_digest = jsontext.digest(request.model_dump())
    claim = claim_of(origin.tenant, request.plan, request.key, origin.first_attempt)
    while True:
        if start_key and (earlier := await runs.by_start_key(db, start_key)):
            if earlier.request_digest != request_digest:
                raise ApiError(409, "idempotency.conflict", "this idempotency key was used with another request")
            return earlier
        run = await _new_run(services, origin, request, request_digest)
        due = run.started_at + LEFT_TO_THE_STARTER
        if await runs.insert(db, run, due, claim=claim, start_key=start_key, guard=guard):
            return run
        holder = claim and await runs.by_claim(db, claim)
        if holder and not (start_key and await runs.by_start_key(db, start_key)):
            what = f'the key "{request.key}"' if request.key else "this rerun"
            if origin.caller:
                raise await duplicate(services, origin.caller, holder, f"has {what}")
            # The state layer writes the message where any member reads it, and shows the id only to the run's readers.
            raise ApiError(409, "run.duplicate", f"another run has {what}", {"runId": holder.run_id})


def claim_of(tenant: str, plan: str, key: str | None, first_attempt: str | None) -> str | None:
    """What only one run can hold at a time: its business key, or else its place in a chain of reruns."""
    return jsontext.digest([tenant, plan, key, None if key else first_attempt]) if key or first_attempt else None


def checked_input(plan: Plan, given: JsonObject) -> JsonObject:
    try:
        plan_input = conform_fields(plan.input, given)
    except Nonconforming as error:
        details = [problem.model_dump() for problem in error.problems]
        raise ApiError(422, "run.input_invalid", str(error), details) from None
    jsontext.check_size(plan_input, "the input, with its defaults,")
    return plan_input


async def _version_to_start(services: Services, origin: Origin, request: RunRequest) -> Published:
    """The current version says who may start the plan, so an older one is no way round a rule that was added."""
    library, caller = services.plans, origin.caller
    current = await library.get(origin.tenant, request.plan)
    if current.record.retired_at:
        raise ApiError(409, "plan.retired", f'the plan "{request.plan}" is retired; an admin can publish it again')
    if caller and (starters := current.plan.startable_by) is not None:
        # An admin may repeat a run for a starter who is named, or one that a trigger or a contract started.
        by_trigger = caller.role == "admin" and origin.trigger_depth is not None
        strangers = [one for one in (origin.actor, origin.via) if one and not starters.include(one)]
        if strangers and not (
            by_trigger or (origin.rerun_of and caller.role == "admin" and starters.include(caller.actor))
        ):
            raise forbidden(f'"{strangers[0].id}" is not among those whom the plan names in startableBy')
    if request.version in (None, current.record.version):
        return current
    other = await library.get(origin.tenant, request.plan, request.version)
    if caller and caller.role != "admin":
        raise forbidden(f"only an admin may start another version than the current one, {current.record.version}")
    return other


async def _new_run(services: Services, origin: Origin, request: RunRequest, request_digest: str | None) -> RunRecord:
    # Only a new run is checked, so that a retry finds its run even if the member has gone off duty since.
    if origin.caller and origin.caller.actor == origin.via:
        await _check_may_act_for(services, origin.caller, origin.actor.id)
    published = await _version_to_start(services, origin, request)
    return RunRecord(
        run_id=f"{request.plan}-{secrets.token_hex(8)}",
        tenant=origin.tenant,
        plan=request.plan,
        version=published.record.version,
        key=request.key,
        input=checked_input(published.plan, request.input),
        has_undo=published.plan.has_undo,
        started_by=origin.actor,
        started_via=origin.via,
        started_at=clock.now(),
        trigger_depth=origin.trigger_depth,
        reply_to=origin.reply_to,
        rerun_of=origin.rerun_of,
        request_digest=request_digest,
    )


async def launch(services: Services, run: RunRecord) -> None:
    """Start the run's workflow, unless it has been started. Temporal forgets old workflows; the record does not."""
    if run.commits or run.status != "running":
        return
    published = await services.plans.get(run.tenant, run.plan, run.version)
    await start_workflow(
        services, run, RunStart(run=run.facts(), input=run.input, plan=published.record.compiled, engine=ENGINE)
    )


async def start_workflow(services: Services, run: RunRecord, start: RunStart) -> None:
    """A resumed run's workflow has the same id as the one before it, and its memo tells which execution it is."""
    is_resumed = run.execution > 1 and run.status == "running"
    with suppress(WorkflowAlreadyStartedError):
        await services.temporal.start_workflow(
            RUN_WORKFLOW,
            start,
            id=run.workflow_id,
            task_queue=services.settings.task_queue,
            id_reuse_policy=WorkflowIDReusePolicy.ALLOW_DUPLICATE
            if is_resumed
            else WorkflowIDReusePolicy.REJECT_DUPLICATE,
            memo={EXECUTION_MEMO: run.execution} if run.execution > 1 else None,
            static_summary=f"`{run.plan}`, version {run.version}, started by `{run.started_by.id}`",
            priority=fair_queueing(run.tenant),
            request_eager_start=True,
            rpc_timeout=RPC_TIMEOUT,
        )


class Backpressure:
    """Keeps a backlog of starts in our outboxes, where tenants take turns, and out of Temporal's one queue."""

    def __init__(self, db: Database, share: FairShare) -> None:
        self._db, self._share = db, share
        self._off_until = 0.0

    async def after_launch(self, run: RunRecord) -> None:
        """While the tenant has a backlog, wait until a worker has begun the run."""
        if time.monotonic() < self._off_until or not self._share.has_backlog(run.tenant):
            return

        async def has_begun() -> bool:
            now = await runs.get(self._db, run.run_id)
            return now is None or now.commits > 0 or now.status != "running"

        if not await self._db.changes.until(runs.events_topic(run.run_id), has_begun, bool, _BEGINS_WITHIN_SECONDS):
            # Perhaps no worker is running, and then waiting helps nobody.
            self._off_until = time.monotonic() + 5 * _BEGINS_WITHIN_SECONDS
