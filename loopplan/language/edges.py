"""Checks that edges name real nodes and ports, that every port is routed once, and that bindings fit."""

from dataclasses import dataclass

from loopplan.language.configs import PlanChecks
from loopplan.language.diagnostics import Path, suggest
from loopplan.language.document import Bindings, Entrance
from loopplan.language.draft import Draft
from loopplan.language.presence import Presence
from loopplan.language.signatures import Signatures
from loopplan.language.steps.base import Node
from loopplan.language.steps.condition import ConditionNode
from loopplan.language.steps.end import EndNode
from loopplan.language.steps.parallel import ParallelNode
from loopplan.language.values import Environment

_TAKEN_BY_ON_FAILURE = ("failed", "timed_out", "exhausted")


@dataclass(eq=False)
class Link:
    """An edge between two sound nodes: written, or implied by `onFailure`. The entry is a link with no source."""

    at: Path
    source: str | None
    port: str
    target: str
    entrance: str
    bindings: Bindings


class EdgeCheck:
    def __init__(self, draft: Draft, signatures: Signatures) -> None:
        self._draft, self._signatures = draft, signatures
        self.presence = Presence(draft)
        self.checks = PlanChecks(draft.source, signatures, self.node)
        self.links: list[Link] = []
        self.whole = not (draft.edges_lost or draft.nodes_lost) and len(draft.nodes) == len(draft.places)
        """Every way through the plan is among the links."""
        self._routed: set[tuple[str, str]] = set()
        self._exits_lost = draft.edges_lost
        self._link_entry()
        self._link_edges()
        self._link_the_rest()

    def node(self, name: str, at: Path) -> Node | None:
        if name not in self._draft.places and not self._draft.nodes_lost:
            hint = suggest(name, self._draft.places, "nodes")
            self._draft.report(at, "graph.unknown_node", f'there is no node "{name}"', hint)
        return self._draft.nodes.get(name)

    def _link_entry(self) -> None:
        at, entry = ("graph", "entry"), self._draft.entry
        if entry and (target := self._target(entry, at)):
            self.links.append(Link(at, None, "", target.id, entry.port, entry.input))
            self._check_bindings(self.links[-1], (*at, "input"), self._signatures.at_entry)
        else:
            self.whole = False

    def _link_edges(self) -> None:
        for at, edge in self._draft.edges:
            source, port = self.node(edge.source.node_id, (*at, "source", "nodeId")), edge.source.port
            if source and port not in self._signatures.ports(source):
                hint = suggest(port, self._signatures.ports(source), "ports")
                message = f'"{source.id}" has no port "{port}"'
                self._draft.report((*at, "source", "port"), "graph.unknown_port", message, hint)
                source = None
            elif source and (source.id, port) in self._routed:
                message = f'another edge already leaves "{source.id}" by its "{port}" port'
                hint = "a port has one edge; to do several things at once, lead it to a `parallel`"
                self._draft.report((*at, "source"), "graph.port_routed_twice", message, hint)
            self._routed.add((edge.source.node_id, port))
            target = self._target(edge.target, (*at, "target"))
            if source and target:
                self.links.append(Link(at, source.id, port, target.id, edge.target.port, edge.bindings))
                environment = self._signatures.at(source, port).knowing(self.presence.at(source.id, port))
                self._check_bindings(self.links[-1], (*at, "bindings"), environment)
            else:
                self.whole = False

    def _target(self, entrance: Entrance, at: Path) -> Node | None:
        target = self.node(entrance.node_id, (*at, "nodeId"))
        if target and entrance.port not in target.entrances:
            message = f'"{target.id}" cannot be entered by a port "{entrance.port}"'
            hint = suggest(entrance.port, target.entrances, "ports")
            self._draft.report((*at, "port"), "graph.unknown_port", message, hint)
            return None
        return target

    def _link_the_rest(self) -> None:
        """Lead the failure ports that have no edge to `onFailure`, and report any other port that has none."""
        fallback = self._on_failure()
        for node in self._draft.nodes.values():
            for port in self._signatures.ports(node):
                if (node.id, port) in self._routed or node.cannot_fire(port):
                    continue
                if self._draft.on_failure and _is_failure(node, port):
                    if fallback:
                        self.links.append(Link(("graph", "onFailure"), node.id, port, fallback.id, "in", {}))
                elif not self._exits_lost:
                    hint = f"add an edge with source {{nodeId: {node.id}, port: {port}}}"
                    if _is_failure(node, port):
                        hint += ", or name a failing end in graph.onFailure"
                    message = f'nothing leaves "{node.id}" by its "{port}" port'
                    self._draft.report(self._draft.places[node.id], "graph.port_unrouted", message, hint)

    def _on_failure(self) -> Node | None:
        at = ("graph", "onFailure")
        if self._draft.on_failure is None:
            return None
        end = self.node(self._draft.on_failure, at)
        if end and not (isinstance(end, EndNode) and end.end.outcome == "failed"):
            self._draft.report(at, "field.invalid", f'"{end.id}" is not an `end` with `outcome: failed`')
            end = None
        if end:
            self._check_bindings(Link(at, None, "", end.id, "in", {}), at, self._signatures.at_entry)
        self.whole &= end is not None
        return end

    def _check_bindings(self, link: Link, at: Path, environment: Environment) -> None:
        wanted = self._signatures.takes(self._draft.nodes[link.target], link.entrance)
        self.checks.bindings(f'"{link.target}"', wanted, link.bindings, at, environment)


def _is_failure(node: Node, port: str) -> bool:
    """A branch or a case may happen to be called `timed_out`, and is no failure for that."""
    if isinstance(node, ConditionNode):
        return port == "failed"
    return port in _TAKEN_BY_ON_FAILURE and not isinstance(node, ParallelNode)
