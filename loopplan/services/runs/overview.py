"""A run, a step and an inbox as a person looks at them. The work is bounded, however large the run."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from loopplan.base.errors import not_found
from loopplan.model.access import Caller
from loopplan.model.runs import RunListing, RunRecord, StepRecord, StoredEvent
from loopplan.model.tool_approvals import agent_step_of
from loopplan.services.access import access_of, approver_of, visible_run
from loopplan.services.container import Services
from loopplan.services.runs import inbox, queries
from loopplan.store import events, runs, steps
from loopplan.store.steps import InboxFilter

NodeState = Literal["waiting", "failed", "rejected", "fenced", "completed", "skipped"]


@dataclass(slots=True)
class NodeProgress:
    """All the steps of one node."""

    open: set[str] = field(default_factory=set)
    completed: int = 0
    ports: set[str] = field(default_factory=set)
    last_port: str | None = None

    @property
    def state(self) -> NodeState:
        if self.open:
            return "waiting"
        if "failed" in self.ports:
            return "failed"
        if self.last_port == "rejected":
            return "rejected"
        if not self.completed:
            return "skipped" if "skipped" in self.ports else "fenced"
        return "completed"


@dataclass(slots=True)
class RunProgress:
    seq: int = 0
    """The last event that has been counted."""
    nodes: dict[str, NodeProgress] = field(default_factory=dict)

    def count(self, events: Iterable[StoredEvent]) -> None:
        """Events that have been counted before are passed over."""
        for event in events:
            if event.seq == self.seq + 1:
                self.seq = event.seq
                self._count(event)

    def _count(self, event: StoredEvent) -> None:
        if event.type in ("run.cancelled", "run.failed"):
            # A run that is closed from outside has no event for the loops and forks that were open.
            for node in self.nodes.values():
                node.open.clear()
        if event.type == "step.skipped" and event.node_id:
            self.nodes.setdefault(event.node_id, NodeProgress()).ports.add("skipped")
        if not (event.node_id and event.step_id and event.type in ("step.started", "step.completed", "step.fenced")):
            return
        if agent_step_of(event.step_id):
            return
        node = self.nodes.get(event.node_id) or self.nodes.setdefault(event.node_id, NodeProgress())
        if event.type == "step.started":
            node.open.add(event.step_id)
            return
        node.open.discard(event.step_id)
        if event.type == "step.completed":
            node.completed += 1
            node.last_port = event.port
            if event.port:
                node.ports.add(event.port)


EVENTS_PER_LOOK = 10_000
"""How far one look brings a run's progress forward."""
TIMELINE_EVENTS = 50
INBOX_COUNTED = 100
_WAITING_SHOWN = 10


@dataclass(frozen=True)
class Overview:
    run: RunRecord
    events: int
    """How many it has. The progress of a long run may not have counted them all yet."""
    progress: RunProgress
    waiting: list[StepRecord]
    more_waiting: bool
    timeline: list[StoredEvent]


@dataclass(frozen=True)
class InboxGlance:
    count: int
    """Up to INBOX_COUNTED."""
    mark: str
    """Changes when an item comes or goes."""


async def read_overview(services: Services, caller: Caller, run_id: str, through: int | None = None) -> Overview:
    """The timeline ends at the event `through`, or at the latest."""
    before, db = await queries.read_summary(services, caller, run_id), services.db
    # Counted first, so that whoever waits for a later event has seen a record that is at least this new.
    count = await steps.event_count(db, run_id)
    last = min(through or count, count)
    skipped = max(last - TIMELINE_EVENTS, 0)
    run, progress, waiting, timeline = await asyncio.gather(
        runs.get(db, run_id),
        _progress(services, run_id, count),
        steps.first_waiting(db, run_id, _WAITING_SHOWN + 1),
        events.after(db, run_id, skipped, max(last - skipped, 1)),
    )
    if run is None:
        raise not_found("run", run_id)
    if run.status != before.status:
        # It may have ended after the count, and nobody reads the page of a run that has ended again.
        return await read_overview(services, caller, run_id, through)
    return Overview(run, count, progress, waiting[:_WAITING_SHOWN], len(waiting) > _WAITING_SHOWN, timeline)


async def _progress(services: Services, run_id: str, count: int) -> RunProgress:
    """Events never change, so each look goes on from where the one before stopped."""
    recent = services.run_progress
    progress = recent.keep(run_id, recent.get(run_id) or RunProgress())
    if progress.seq < count:
        progress.count(await events.after(services.db, run_id, progress.seq, EVENTS_PER_LOOK))
    return progress


async def read_approval(
    services: Services, caller: Caller, run_id: str, step_id: str, wait: float = 0
) -> tuple[RunListing, StepRecord]:
    """For those who were asked, and those who read all of the run. With `wait`, waits so long for it to close."""
    (run, _), db = await visible_run(services, caller, run_id), services.db

    async def read() -> tuple[RunListing, StepRecord]:
        step, access = await steps.get(db, run_id, step_id), await access_of(services, caller)
        if step is None or step.request.kind != "approval" or not access.reads_step(run, step):
            raise not_found("approval", step_id)
        return access.runs.listing(run), step

    topic = steps.step_topic(run_id, step_id)
    return await db.changes.until(topic, read, lambda found: found[1].status != "waiting", wait)


async def glance_at_inbox(services: Services, caller: Caller, seen: str = "", wait: float = 0) -> InboxGlance:
    """With `wait`, waits so long for the mark to differ from the one that was seen."""
    caller.require("member", "agent")

    async def read() -> InboxGlance:
        if (await approver_of(services, caller)).represented:
            found = await inbox.open_approvals(services, caller, InboxFilter(), None, INBOX_COUNTED)
            newest = [item.client_message_id for item in reversed(found.items)]
        else:
            newest = await steps.newest_in_inbox(services.db, caller.tenant, caller.actor, INBOX_COUNTED)
        return InboxGlance(len(newest), f"{len(newest)}-{''.join(newest[:1])}")

    topic = steps.inbox_topic(caller.tenant, caller.actor)
    return await services.db.changes.until(topic, read, lambda glance: glance.mark != seen, wait)
