"""What each node takes, what each of its ports gives, and so what can be read where.

The compiler checks against these, and the kernel evaluates against the same ones.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from pydantic import ConfigDict

from loopplan.base.shapes import Model, StrictModel
from loopplan.language.delays import Delay
from loopplan.language.fields import Field, Fields
from loopplan.language.steps.base import Node, Ports
from loopplan.language.typing_rules import STRING, record, required
from loopplan.language.values import Environment, Value

if TYPE_CHECKING:
    from loopplan.language.plan import Callee

_RUN = {"id": STRING, "key": STRING, "startedBy": STRING}


class Escalate(StrictModel):
    after: Delay
    to: str
    """A member, or MANAGER."""


MANAGER = "manager"


class StepInfo(Model):
    """The modifiers of a step in a list of steps, and what its expressions read. This is part of the stored plan."""

    model_config = ConfigDict(defer_build=True)

    when: str | None = None
    timeout: Delay | None = None
    remind: Delay | None = None
    escalate: Escalate | None = None
    given: dict[str, Value] | None = None
    """Its `with`, or the values that it returns."""
    inside: str | None = None
    """The nearest loop around it."""
    in_handler: bool | None = None
    """It is a `fail` or a `return` in a handler. Outside of one, the run has got over whatever went wrong before."""
    reads: list[str] | None = None
    """The outputs that it reads: `ID` for a step that has completed, and `ID.PORT` in that step's handler."""
    reads_at_end: list[str] | None = None
    """The same, for a loop's `result` or `until`."""
    needs_time: bool | None = None
    """It is an approval whose `decidedAt` is read."""
    is_implicit: bool | None = None
    """It is the end of the list, which nobody wrote."""


class Signatures:
    def __init__(
        self,
        plan_input: Fields | None,
        plan_output: Fields | None,
        state: Fields | None,
        nodes_by_id: Mapping[str, Node],
        callees: Mapping[str, "Callee"],
        steps: Mapping[str, StepInfo] | None = None,
    ) -> None:
        self.plan_output, self.state, self.callees = plan_output, state, callees
        self.openers = {join: node for node in nodes_by_id.values() if (join := node.closing_join())}
        """For each join, the node whose branches it closes."""
        self.steps, self._nodes = steps, nodes_by_id
        self.everywhere: Fields = {"state": record(state)}
        if steps is None:
            self.everywhere |= {"plan": record({"input": record(plan_input)}), "run": record(_RUN)}
        else:
            self.everywhere |= {"input": record(plan_input), "run": record(_RUN | {"startedAt": required("timestamp")})}
        self.at_entry = Environment(self.everywhere)
        self._environments: dict[tuple[str, str | None], Environment] = {}
        self._ports: dict[str, Ports] = {}
        # One loop's type may depend on the one before, so working them out in order keeps the recursion shallow.
        for name in steps or ():
            if nodes_by_id[name].type == "for_each":
                self.ports(nodes_by_id[name])

    def takes(self, node: Node, entrance: str = "in") -> Fields | None:
        if self.steps is not None and node.type not in ("end", "call_plan"):
            return None
        return {} if entrance == "fail" else node.takes(self)

    def at(self, node: Node, port: str | None = None) -> Environment:
        """What a node's config can read, or with a port, what the edge from that port can."""
        if self.steps is not None:
            return self._in_steps(node, at_end=False)
        if (node.id, port) not in self._environments:
            # Each branch gives a join an input of its own, so on the way out it has none.
            scope = self.everywhere | {"input": record({} if node.type == "join" else self.takes(node))}
            if port is not None:
                scope["output"] = record(self.ports(node)[port])
            self._environments[node.id, port] = Environment(scope)
        return self._environments[node.id, port]

    def at_end(self, loop: Node) -> Environment:
        """In a list of steps: what can be read at the end of a loop's body."""
        return self._in_steps(loop, at_end=True)

    def _in_steps(self, node: Node, *, at_end: bool) -> Environment:
        """The compiler has checked which steps have run by here, so this needs only their types."""
        assert self.steps is not None
        if (place := (node.id, "end" if at_end else None)) not in self._environments:
            info, names, outputs = self.steps[node.id], dict[str, Field](), dict[str, Field]()
            loop = node.id if at_end else info.inside
            while loop:
                names, loop = self._nodes[loop].names_inside(self) | names, self.steps[loop].inside
            for key in (info.reads_at_end if at_end else info.reads) or ():
                step_id, _, port = key.partition(".")
                outputs[step_id] = self.output_of(self._nodes[step_id], port)
            scope = self.everywhere | names | {"steps": record(outputs)}
            self._environments[place] = Environment(scope, steps_read=set())
        return self._environments[place]

    def output_of(self, node: Node, port: str = "") -> Field:
        """`timeout` gives any step the port `timed_out`, which has no output."""
        return record(self.ports(node).get(port or node.success_port, {}))

    def ports(self, node: Node) -> Ports:
        if node.id not in self._ports:
            self._ports[node.id] = node.ports(self)
        return self._ports[node.id]
