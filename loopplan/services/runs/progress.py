"""Where each node of a run stands, added up from the run's events. Pure."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from loopplan.model.runs import StoredEvent

NodeState = Literal["waiting", "failed", "rejected", "fenced", "completed"]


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
        return "completed" if self.completed else "fenced"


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
        if not (event.node_id and event.step_id and event.type in ("step.started", "step.completed", "step.fenced")):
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
