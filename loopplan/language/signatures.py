"""What each node takes, what each of its ports gives, and so what can be read where.

The compiler checks against these, and the kernel evaluates against the same ones.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from loopplan.language.fields import Fields
from loopplan.language.steps.base import Node, Ports
from loopplan.language.typing_rules import STRING, record
from loopplan.language.values import Environment

if TYPE_CHECKING:
    from loopplan.language.plan import Callee

_RUN = record({"id": STRING, "key": STRING, "startedBy": STRING})


class Signatures:
    def __init__(
        self,
        plan_input: Fields | None,
        plan_output: Fields | None,
        state: Fields | None,
        nodes_by_id: Mapping[str, Node],
        callees: Mapping[str, "Callee"],
    ) -> None:
        self.plan_output, self.state, self.callees = plan_output, state, callees
        self.openers = {join: node for node in nodes_by_id.values() if (join := node.closing_join())}
        """For each join, the node whose branches it closes."""
        self._everywhere: Fields = {"plan": record({"input": record(plan_input)}), "state": record(state), "run": _RUN}
        self.at_entry = Environment(self._everywhere)
        self._environments: dict[tuple[str, str | None], Environment] = {}
        self._ports: dict[str, Ports] = {}

    def takes(self, node: Node, entrance: str = "in") -> Fields | None:
        return {} if entrance == "fail" else node.takes(self)

    def at(self, node: Node, port: str | None = None) -> Environment:
        """What a node's config can read, or with a port, what the edge from that port can."""
        if (node.id, port) not in self._environments:
            # Each branch gives a join an input of its own, so on the way out it has none.
            scope = self._everywhere | {"input": record({} if node.type == "join" else self.takes(node))}
            if port is not None:
                scope["output"] = record(self.ports(node)[port])
            self._environments[node.id, port] = Environment(scope)
        return self._environments[node.id, port]

    def ports(self, node: Node) -> Ports:
        if node.id not in self._ports:
            self._ports[node.id] = node.ports(self)
        return self._ports[node.id]
