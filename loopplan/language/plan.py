"""A compiled plan. This is a stored format: published versions and Temporal's histories hold it.

Three rules keep the format stable. A key that is added later is optional and has no default, so a plan that does not
use it is stored as before, and keeps its digest. A reader ignores the keys that it does not know. A change that an
older reader must not ignore raises FORMAT, and such a reader then leaves the plan to a newer process.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Self

from pydantic import ConfigDict

from loopplan.base import jsontext
from loopplan.base.errors import ApiError
from loopplan.base.shapes import JsonObject, Model
from loopplan.language.document import Audience, Bindings, PlanBudget, Starters
from loopplan.language.fields import Fields
from loopplan.language.signatures import Signatures, StepInfo
from loopplan.language.steps.call_plan import CallPlanNode
from loopplan.language.steps.registry import TaggedNode

FORMAT = 3
"""Format 3 adds `steps` and `budget`. A plan that has neither stays in format 2."""
UNDO = "undo"
"""The port that leads from a step to the action that reverses it. A run never leaves a step by it."""
_ONE_ATTEMPT = {"maxAttempts": 1, "backoff": "PT1S"}
"""Format 1 differs from format 2 only in that it has this wherever a `retry` was left out."""


class Route(Model):
    """Where a port leads."""

    node: str
    port: str = "in"
    bindings: Bindings = {}
    loops_left: int = 0
    """How many of the loops around the source this leaves."""


class Callee(Model):
    """The version of another plan that a `call_plan` is pinned to."""

    version: int
    input: Fields
    output: Fields
    depth: int
    may_wait: bool | None = None
    """Whether it may wait for a person, a timer or an event. Only a list of steps needs to know."""
    has_undo: bool | None = None


class Plan(Model):
    model_config = ConfigDict(defer_build=True)

    format: int = 2
    description: str | None = None
    input: Fields
    output: Fields
    state: Fields
    startable_by: Starters | None = None
    visible_to: Audience | None = None
    budget: PlanBudget | None = None
    entry: Route
    nodes: dict[str, TaggedNode]
    routes: dict[str, dict[str, Route]]
    """By node, then by port."""
    callees: dict[str, Callee] = {}
    steps: dict[str, StepInfo] | None = None
    """If it was written as a list of steps: what each of its nodes has besides. A body comes before its loop."""

    def as_callee(self, version: int) -> Callee:
        depth = max((callee.depth for callee in self.callees.values()), default=0) + 1
        waits = any(node.type in ("request_approval", "wait", "wait_for_state") for node in self.nodes.values())
        may_wait = waits or any(callee.may_wait is not False for callee in self.callees.values())
        return Callee(
            version=version,
            input=self.input,
            output=self.output,
            depth=depth,
            may_wait=may_wait,
            has_undo=self.has_undo or None,
        )

    def undo_of(self, node_id: str) -> str | None:
        """The node that reverses this one. The branches of a `parallel` and the ports of a graph may have any name."""
        route = self.routes[node_id].get(UNDO)
        return (
            route.node
            if route and self.steps and self.nodes[node_id].type not in ("branches", "request_approval")
            else None
        )

    @cached_property
    def has_undo(self) -> bool:
        """Whether it, or a plan that it calls, has anything to undo when it fails."""
        return any(map(self.undo_of, self.nodes)) or any(callee.has_undo for callee in self.callees.values())

    def calls(self) -> list[tuple[str, int]]:
        """The name and the version of each plan that it calls."""
        nodes = (node for node in self.nodes.values() if isinstance(node, CallPlanNode) and node.id in self.callees)
        return [(node.call_plan.plan, self.callees[node.id].version) for node in nodes]

    def signatures(self) -> Signatures:
        return Signatures(self.input, self.output, self.state, self.nodes, self.callees, self.steps)

    def text(self) -> str:
        return self.model_dump_json(exclude_none=True)

    @classmethod
    def load(cls, text: str) -> Self:
        stored = jsontext.loads(text)
        if stored["format"] > FORMAT:
            message = f"the plan is stored in format {stored['format']}, and this release reads up to {FORMAT}"
            raise ApiError(503, "plan.too_new", message, retry_after=1)
        if stored["format"] == 1:
            for config in _configs_with_retry(stored):
                if config["retry"] == _ONE_ATTEMPT:
                    del config["retry"]
            text = jsontext.dumps(stored)
        return cls.from_stored(text)

    def digest(self) -> str:
        return jsontext.digest(jsontext.loads(self.text()))

    def digest_in_format_1(self) -> tuple[str, bool]:
        """The digest that release 0.1.0 gave this plan, and whether that format holds all that the plan says."""
        stored, is_whole = jsontext.loads(self.text()) | {"format": 1}, True
        for config in _configs_with_retry(stored):
            is_whole &= config.get("retry") != _ONE_ATTEMPT
            config.setdefault("retry", _ONE_ATTEMPT)
        return jsontext.digest(stored), is_whole


def _configs_with_retry(stored: JsonObject) -> Iterator[JsonObject]:
    for node in stored["nodes"].values():
        yield from (node[key] for key in ("requestApproval", "sendMessage", "wait") if key in node)
