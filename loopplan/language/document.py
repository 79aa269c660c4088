"""How a plan is written."""

from typing import Any, Literal

from pydantic import field_validator

from loopplan.language.fields import FieldName, Fields, Id
from loopplan.language.nodes import TaggedNode
from loopplan.language.values import Value
from loopplan.shapes import Actor, Name, Written

Bindings = dict[FieldName, Value]


class Exit(Written):
    node_id: Id
    port: str


class Entrance(Written):
    node_id: Id
    port: str = "in"


class Entry(Entrance):
    input: Bindings = {}


class Edge(Written):
    id: Id
    source: Exit
    target: Entrance
    bindings: Bindings = {}


class Graph(Written):
    entry: Entry
    nodes: list[TaggedNode]
    edges: list[Edge]
    on_failure: Id | None = None


class Starters(Written):
    members: list[Name] = []
    agents: list[Name] = []

    def include(self, actor: Actor) -> bool:
        return actor.id in (self.agents if actor.type == "agent" else self.members)


class PlanDocument(Written):
    """A loopplan plan."""

    api_version: Literal["loop.plan/v1"]
    kind: Literal["PlanVersion"]
    name: Name | None = None
    description: str | None = None
    input: Fields = {}
    output: Fields = {}
    state: Fields = {}
    startable_by: Starters | None = None
    graph: Graph

    @field_validator("startable_by", mode="before", json_schema_input_type=list[Name] | Starters | None)
    @classmethod
    def _a_list_names_both_kinds(cls, written: Any) -> Any:
        return {"members": written, "agents": written} if isinstance(written, list) else written
