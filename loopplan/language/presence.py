"""Works out which optional values are sure to be there at each place, because a test has shown it on every way there.

After a case `has(plan.input.note)`, for instance, no later expression on that way needs to test for the note again.
"""

from collections import defaultdict

from loopplan.language.cel.checker import Known
from loopplan.language.draft import Draft
from loopplan.language.steps.base import Node
from loopplan.language.steps.condition import ConditionNode
from loopplan.language.steps.loop import LoopNode
from loopplan.language.values import shown_by, together

NOTHING: Known = frozenset()


class Presence:
    def __init__(self, draft: Draft) -> None:
        self._by_ports = {name: _shown_on_ports(node) for name, node in draft.nodes.items()}
        self._at_nodes: dict[str, Known] = {}
        if draft.entry and any(any(ports.values()) for ports in self._by_ports.values()):
            self._spread(draft, draft.entry.node_id)

    def at(self, node: str, port: str | None = None) -> Known:
        """In a node's config, or with a port, on the edge from that port."""
        return self._at_nodes.get(node, NOTHING) | self._by_ports.get(node, {}).get(port or "", NOTHING)

    def _spread(self, draft: Draft, entry: str) -> None:
        """Only the plan's input never changes, so only what is known of it is carried from node to node."""
        onward = defaultdict(list)
        for _, edge in draft.edges:
            onward[edge.source.node_id].append((edge.source.port, edge.target.node_id))
        for node in draft.nodes.values():
            # With no items, a fan-out reaches its join by no edge.
            if join := node.closing_join():
                onward[node.id].append(("", join))
        self._at_nodes[entry], changed = NOTHING, [entry]
        while changed:
            source = changed.pop()
            for port, target in onward[source]:
                shown = self._by_ports.get(source, {}).get(port, NOTHING)
                known = together(self._at_nodes[source], frozenset(path for path in shown if path[0] == "plan"))
                known &= self._at_nodes.get(target, known)
                if known != self._at_nodes.get(target):
                    self._at_nodes[target] = known
                    changed.append(target)


def _shown_on_ports(node: Node) -> dict[str, Known]:
    if isinstance(node, LoopNode) and node.loop.while_:
        return {"body": shown_by(node.loop.while_, True), "completed": shown_by(node.loop.while_, False)}
    ports: dict[str, Known] = {}
    if isinstance(node, ConditionNode):
        so_far = NOTHING
        for case in node.condition.cases:
            known = together(so_far, shown_by(case.when, True))
            ports[case.port] = known & ports.get(case.port, known)
            so_far = together(so_far, shown_by(case.when, False))
        ports["default"] = so_far
    return ports
