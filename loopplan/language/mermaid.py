"""A plan as a Mermaid flowchart."""

from loopplan.language.plan import Plan
from loopplan.language.steps.base import Node
from loopplan.language.steps.end import EndNode

_SHAPES = {"condition": "{{%s}}", "end": "([%s])", "parallel": "[/%s\\]", "fan_out": "[/%s\\]", "join": "[\\%s/]"}


def flowchart(plan: Plan) -> str:
    # Numbered, because an id such as `end` or `class` is a word of Mermaid's own.
    names = {node: f"n{number}" for number, node in enumerate(plan.nodes)}
    lines = ["flowchart TD", f"  start((start)) --> {names[plan.entry.node]}"]
    for node in plan.nodes.values():
        lines.append(f"  {names[node.id]}" + _SHAPES.get(node.type, "[%s]") % f'"{node.id}<br/>{_caption(node)}"')
    for source, routes in plan.routes.items():
        for port, route in routes.items():
            label = port if route.port == "in" else f"{port} → {route.port}"
            arrow = "-.->" if port == "failed" else "-->"
            lines.append(f'  {names[source]} {arrow}|"{label}"| {names[route.node]}')
    return "\n".join(lines)


def _caption(node: Node) -> str:
    return (node.end.code or node.end.outcome) if isinstance(node, EndNode) else node.type
