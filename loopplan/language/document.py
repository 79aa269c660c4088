"""How a plan is written."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, StringConstraints, ValidationInfo, field_validator, model_validator
from pydantic import Field as Constraint

from loopplan.base.shapes import NAME_OR_ALL_PATTERN, Actor, Name, StrictModel, is_stored
from loopplan.language.fields import FieldName, Fields, Id
from loopplan.language.steps.registry import GraphNode
from loopplan.language.values import Value

Bindings = dict[FieldName, Value]
_NameOrAll = Annotated[str, StringConstraints(pattern=NAME_OR_ALL_PATTERN, max_length=128)]


class Exit(StrictModel):
    node_id: Id
    port: str


class Entrance(StrictModel):
    node_id: Id
    port: str = "in"


class Entry(Entrance):
    input: Bindings = {}


class Edge(StrictModel):
    id: Id
    source: Exit
    target: Entrance
    bindings: Bindings = {}


class Outline(StrictModel):
    """A graph whose nodes and edges are yet to be read, one by one."""

    entry: Entry
    nodes: list[Any]
    edges: list[Any]
    on_failure: Id | None = None


class Starters(StrictModel):
    members: list[Name] = []
    agents: list[Name] = []

    def include(self, actor: Actor) -> bool:
        return actor.id in (self.agents if actor.type == "agent" else self.members)


class Audience(StrictModel):
    """Who may read or write something. `*` is every member, or every agent. A scope stands for its members only."""

    members: Annotated[list[_NameOrAll], Constraint(max_length=1000)] = []
    agents: Annotated[list[_NameOrAll], Constraint(max_length=1000)] = []
    scopes: Annotated[list[Name], Constraint(max_length=1000)] = []

    def names(self) -> Iterator[tuple[str, str, tuple[str, int]]]:
        """The kind of each name, the name, and where it is written."""
        for kind, names in (("member", self.members), ("agent", self.agents), ("scope", self.scopes)):
            yield from ((kind, name, (f"{kind}s", index)) for index, name in enumerate(names) if name != "*")


class PlanBudget(StrictModel):
    """What a run and its children may spend on model calls."""

    max_tokens: Annotated[int, Constraint(ge=1, le=10**12)] | None = None
    max_cost_usd: Annotated[float, Constraint(gt=0, le=10**9)] | None = None

    @model_validator(mode="after")
    def _has_a_limit(self, info: ValidationInfo) -> Self:
        if self.max_tokens is None and self.max_cost_usd is None and not is_stored(info):
            raise ValueError("it needs maxTokens, maxCostUsd or both")
        return self


class Header(StrictModel):
    api_version: Literal["loop.plan/v1"]
    kind: Literal["PlanVersion"]
    name: Name | None = None
    description: str | None = None
    input: Fields = {}
    output: Fields = {}
    state: Fields = {}
    startable_by: Starters | None = None
    visible_to: Audience | None = None
    budget: PlanBudget | None = None
    graph: Outline | None = None
    steps: Annotated[list[Any], Constraint(min_length=1)] | None = None

    @field_validator("startable_by", mode="before", json_schema_input_type=list[Name] | Starters | None)
    @classmethod
    def _a_list_names_both_kinds(cls, written: Any) -> Any:
        if written is None:
            # Taking it for left out would let anyone start the plan.
            raise ValueError("it has no value: name who may start the plan, or remove the key")
        return {"members": written, "agents": written} if isinstance(written, list) else written


class Graph(Outline):
    model_config = ConfigDict(defer_build=True)

    nodes: list[GraphNode]
    edges: list[Edge]
