"""A plan as a Mermaid flowchart."""

from pydantic.alias_generators import to_camel

from loopplan.language.plan import UNDO, Plan
from loopplan.language.steps.base import Node
from loopplan.language.steps.end import EndNode

_SHAPES = {
    "condition": "{{%s}}",
    "end": "([%s])",
    "parallel": "[/%s\\]",
    "fan_out": "[/%s\\]",
    "for_each": "[/%s\\]",
    "branches": "[/%s\\]",
    "join": "[\\%s/]",
}
_KEYS_IN_STEPS = {"condition": "if", "branches": "parallel"}


def flowchart(plan: Plan) -> str:
    # Numbered, because an id such as `end` or `class` is a word of Mermaid's own.
    names = {node: f"n{number}" for number, node in enumerate(plan.nodes)}
    lines = ["flowchart TD", f"  start((start)) --> {names[plan.entry.node]}"]
    for node in plan.nodes.values():
        lines.append(f"  {names[node.id]}" + _SHAPES.get(node.type, "[%s]") % f'"{node.id}<br/>{_caption(plan, node)}"')
    for source, routes in plan.routes.items():
        for port, route in routes.items():
            label = port if route.port == "in" else f"{port} → {route.port}"
            arrow = "-.->" if port in ("failed", UNDO) else "-->"
            lines.append(f'  {names[source]} {arrow}|"{label}"| {names[route.node]}')
    return "\n".join(lines)


def _caption(plan: Plan, node: Node) -> str:
    if isinstance(node, EndNode):
        return node.end.code or node.end.outcome
    return node.type if plan.steps is None else _KEYS_IN_STEPS.get(node.type, to_camel(node.type))
