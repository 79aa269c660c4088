"""A compiled plan. This is a stored format: published versions and Temporal's histories hold it."""

from typing import Literal

from pydantic import ConfigDict

from loopplan.language.document import Bindings, Starters
from loopplan.language.fields import Fields
from loopplan.language.nodes import TaggedNode
from loopplan.shapes import Model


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


class Plan(Model):
    model_config = ConfigDict(defer_build=True)

    format: Literal[1] = 1
    description: str | None = None
    input: Fields
    output: Fields
    state: Fields
    startable_by: Starters | None = None
    entry: Route
    nodes: dict[str, TaggedNode]
    routes: dict[str, dict[str, Route]]
    """By node, then by port."""
    callees: dict[str, Callee] = {}

    def as_callee(self, version: int) -> Callee:
        depth = max((callee.depth for callee in self.callees.values()), default=0) + 1
        return Callee(version=version, input=self.input, output=self.output, depth=depth)

    def text(self) -> str:
        return self.model_dump_json(exclude_none=True)
