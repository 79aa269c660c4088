"""Where each node of a run stands, counted from the run's events. Pure."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Literal

from loopplan.model.messages import Event
from loopplan.model.runs import StoredEvent

StepState = Literal["waiting", "completed", "failed", "rejected", "timed_out", "fenced", "skipped"]
_BY_PORT: dict[str | None, StepState] = {"failed": "failed", "rejected": "rejected", "timed_out": "timed_out"}
_BY_EVENT: dict[str, StepState] = {"step.started": "waiting", "step.fenced": "fenced", "step.skipped": "skipped"}
_SETBACKS: tuple[StepState, ...] = ("failed", "rejected", "timed_out")
_PASS = re.compile(r"([^.]+)\.\d+\.")


@dataclass(slots=True)
class NodeProgress:
    """All the steps of one node. A step that a resume does again counts once, as it is now."""

    steps: dict[str, StepState] = field(default_factory=dict)
    counts: Counter[StepState] = field(default_factory=Counter)
    ports: set[str] = field(default_factory=set)
    items: dict[str, int] = field(default_factory=dict)
    """For each step of a fan-out: how many items it has."""

    def note(self, step_id: str, state: StepState) -> None:
        if earlier := self.steps.pop(step_id, None):
            self.counts[earlier] -= 1
        self.steps[step_id] = state
        self.counts[state] += 1

    @property
    def begun(self) -> int:
        return len(self.steps) - self.counts["skipped"]

    def state(self, loops: Collection[str]) -> StepState:
        """Of the passes of one of the `loops`, only the latest counts. Each item of a fan-out counts."""
        if self.counts["waiting"]:
            return "waiting"
        standing = {state for state, count in self.counts.items() if count}
        if loops and len(standing) > 1 and standing.intersection(_SETBACKS):
            latest = {
                _PASS.sub(lambda found: "" if found[1] in loops else found[0], step_id): state
                for step_id, state in self.steps.items()
                if state != "skipped"
            }
            standing = set(latest.values())
        first: tuple[StepState, ...] = (*_SETBACKS, "completed", "fenced")
        return next((state for state in first if state in standing), "skipped")


@dataclass(slots=True)
class RunProgress:
    seq: int = 0
    """The last event that has been counted."""
    nodes: dict[str, NodeProgress] = field(default_factory=dict)
    replayed_at: int = 0
    """The latest resume or migration. What that replayed has no events, so `loopplan.replay` must recount it."""

    @property
    def size(self) -> int:
        return sum(len(node.steps) for node in self.nodes.values())

    def count(self, events: Iterable[StoredEvent]) -> None:
        """Events that have been counted before are passed over."""
        for event in events:
            if event.seq == self.seq + 1:
                self.seq = event.seq
                if event.type in ("run.resumed", "run.migrated"):
                    self.replayed_at = event.seq
                self.take(event)

    def take(self, event: Event) -> None:
        if event.type in ("run.cancelled", "run.failed", "run.undoing"):
            self._fence_all()
        has_completed = event.type == "step.completed"
        state = _BY_PORT.get(event.port, "completed") if has_completed else _BY_EVENT.get(event.type)
        # A step that serves another, such as the undoing of a child run, has that step's node but does not count in it.
        if not (state and event.step_id and event.node_id and event.step_id.rpartition(".")[2] == event.node_id):
            return
        node = self.nodes.get(event.node_id) or self.nodes.setdefault(event.node_id, NodeProgress())
        node.note(event.step_id, state)
        if port := "skipped" if state == "skipped" else has_completed and event.port:
            node.ports.add(port)
        if event.items is not None:
            node.items[event.step_id] = event.items

    def _fence_all(self) -> None:
        """A run that is closed from outside has no event for the loops and forks that were open."""
        for node in self.nodes.values():
            if node.counts["waiting"]:
                for step_id in [step_id for step_id, state in node.steps.items() if state == "waiting"]:
                    node.note(step_id, "fenced")
