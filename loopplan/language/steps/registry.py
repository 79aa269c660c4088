"""The list of node types.

A type's name is also the name of its module in up to three packages:

    loopplan/language/steps/   its syntax, ports and checks, as the class that the module calls `NODE`
    workflows/steps/           what the kernel does when a step begins, as the function `enter`
    activities/steps/          for an `EffectNode`, the effect itself, as the function `perform`
"""

import operator
from functools import reduce
from importlib import import_module
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from loopplan.language.steps.base import EffectNode, Node

_TYPES = (
    "request_approval",
    "send_message",
    "set_variable",
    "wait",
    "end",
    "condition",
    "parallel",
    "fan_out",
    "join",
    "loop",
    "call_plan",
    "run_agent",
    "call_model",
    "write_state",
    "read_state",
    "wait_for_state",
    "http_request",
    "call_tool",
    "notify",
    "for_each",
    "repeat",
    "branches",
)

NODE_TYPES: dict[str, type[Node]] = {name: import_module(f"loopplan.language.steps.{name}").NODE for name in _TYPES}
GRAPH_TYPES = {name: node for name, node in NODE_TYPES.items() if "graph" in node.syntaxes}
EFFECT_TYPES = {name: node for name, node in NODE_TYPES.items() if issubclass(node, EffectNode)}

if TYPE_CHECKING:
    TaggedNode = Node
    GraphNode = Node
else:
    TaggedNode = Annotated[reduce(operator.or_, NODE_TYPES.values()), Field(discriminator="type")]
    GraphNode = Annotated[reduce(operator.or_, GRAPH_TYPES.values()), Field(discriminator="type")]
