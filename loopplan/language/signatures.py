"""What each node takes, what each of its ports gives, and so what can be read where.

The compiler checks against these, and the kernel evaluates against the same ones.
"""

from collections.abc import Mapping
from typing import assert_never

from loopplan.language import nodes
from loopplan.language.diagnostics import CompileError
from loopplan.language.fields import Fields
from loopplan.language.nodes import Node
from loopplan.language.plan import Callee
from loopplan.language.typing_rules import ANY, INTEGER, STRING, optional, record, required
from loopplan.language.values import Environment

Ports = dict[str, Fields | None]
"""What each port gives. None is for what cannot be known: a broken declaration, or a plan that is not at hand."""

FAILURE: Fields = {"error": record({"code": STRING, "message": STRING})}
_DECISION: Fields = {"actor": required("member"), "comment": STRING, "decidedAt": required("timestamp")}
_RUN = record({"id": STRING, "key": STRING, "startedBy": STRING})


class Signatures:
    def __init__(
        self,
        plan_input: Fields | None,
        plan_output: Fields | None,
        state: Fields | None,
        nodes_by_id: Mapping[str, Node],
        callees: Mapping[str, Callee],
    ) -> None:
        self.plan_output, self.state, self.callees = plan_output, state, callees
        self.openers = {join: node for node in nodes_by_id.values() if (join := nodes.join_of(node))}
        """For each join, the node whose branches it closes."""
        self._everywhere: Fields = {"plan": record({"input": record(plan_input)}), "state": record(state), "run": _RUN}
        self.at_entry = Environment(self._everywhere)
        self._environments: dict[tuple[str, str | None], Environment] = {}
        self._ports: dict[str, Ports] = {}

    def takes(self, node: Node, entrance: str = "in") -> Fields | None:
        if entrance == "fail":
            return {}
        if isinstance(node, nodes.EndNode) and node.end.outcome == "succeeded":
            return self.plan_output
        if isinstance(node, nodes.CallPlanNode) and not node.input:
            return self.callees[node.id].input if node.id in self.callees else None
        return node.input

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
            self._ports[node.id] = self._ports_of(node)
        return self._ports[node.id]

    def _ports_of(self, node: Node) -> Ports:
        completed: Fields | None
        match node:
            case nodes.EndNode():
                return {}
            case nodes.ApprovalNode():
                return {"approved": _DECISION, "rejected": _DECISION, "failed": FAILURE}
            case nodes.WaitNode():
                return {"completed": {}, "timed_out": {}, "failed": FAILURE}
            case nodes.ConditionNode():
                return {case.port: {} for case in node.condition.cases} | {"default": {}, "failed": FAILURE}
            case nodes.ParallelNode():
                return {branch: {} for branch in node.parallel.branches}
            case nodes.FanOutNode():
                return {"item": self._item(node), "failed": FAILURE}
            case nodes.JoinNode():
                return self._join_ports(node)
            case nodes.LoopNode():
                return {"body": {"index": INTEGER}, "completed": {}, "exhausted": {}, "failed": FAILURE}
            case nodes.MessageNode():
                completed = node.send_message.callback_output or {}
            case nodes.VariableNode():
                completed = {}
            case nodes.CallPlanNode():
                completed = self.callees[node.id].output if node.id in self.callees else None
            case nodes.AgentNode():
                completed = {"text": STRING} | (node.run_agent.output or {})
            case nodes.ModelNode():
                completed = {"text": STRING} | (node.call_model.output or {})
            case nodes.WriteStateNode():
                completed = {"eventId": STRING, "version": INTEGER}
            case nodes.ReadStateNode():
                completed = node.read_state.output
            case _:
                assert_never(node)
        return {"completed": completed, "failed": FAILURE}

    def _item(self, node: nodes.FanOutNode) -> Fields:
        try:
            item = self.at(node).type_of(node.fan_out.items).items or ANY
        except CompileError:
            item = ANY
        return {"item": item.model_copy(update={"required": True}), "index": INTEGER}

    def _join_ports(self, node: nodes.JoinNode) -> Ports:
        one, opener = record(node.input), self.openers.get(node.id)
        if isinstance(opener, nodes.ParallelNode):
            some = record(dict.fromkeys(opener.parallel.branches, optional(one)))
            enough = record(dict.fromkeys(opener.parallel.branches, one)) if node.join.mode == "all" else some
        else:
            some = enough = required("array", items=one) if opener else ANY
        first = {"first": one} if node.join.mode == "any" else {}
        return {"completed": {"results": enough} | first, "failed": {"results": some} | FAILURE}


def cannot_fire(node: Node, port: str) -> bool:
    if isinstance(node, nodes.WaitNode):
        return port == "timed_out" and node.wait.timeout is None
    return isinstance(node, nodes.LoopNode) and port == "completed" and node.loop.while_ is None
