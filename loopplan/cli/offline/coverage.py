"""The ports that a plan's tests could reach, under names that its author will recognise."""

from collections.abc import Iterator, Mapping

from loopplan.language.plan import Plan
from loopplan.language.signatures import Signatures
from loopplan.language.steps.base import Node

TAKEN = "taken"
"""Stands for a port of a `return` or `fail` that has an `if`, since its only real port is `skipped`."""
_NOT_ON_THEIR_OWN = {
    "condition": ("failed",),
    "set_variable": ("failed",),
    "wait": ("failed",),
    "for_each": ("failed", "rejected"),
    "branches": ("failed", "rejected"),
    "repeat": ("rejected",),
}
"""Ports that only pass on what a step inside has met, or that no answer leads to. They count if they have a handler."""


def ports_to_cover(plan: Plan, unnamed: Mapping[str, tuple[str, int]]) -> dict[tuple[str, str], str]:
    """By node and port."""
    labels, signatures = dict[tuple[str, str], str](), plan.signatures()
    for name, routes in plan.routes.items():
        node = plan.nodes[name]
        step = "{} (line {})".format(*unnamed[name]) if name in unnamed else name
        labels |= {(name, port): f"{step}.{port}" for port in routes if not _is_ruled_out(plan, node, port)}
        if plan.steps is None:
            continue
        if node.type == "end" and plan.steps[name].when is not None:
            labels[name, TAKEN] = f"{step}.{TAKEN}"
        for port in _ports_of_step(plan, signatures, node):
            labels.setdefault((name, port), f"{step}.{port} (no handler)")
    return labels


def _is_ruled_out(plan: Plan, node: Node, port: str) -> bool:
    has_timeout = plan.steps is not None and plan.steps[node.id].timeout is not None
    return node.cannot_fire(port) and not (has_timeout and port == "timed_out")


def _ports_of_step(plan: Plan, signatures: Signatures, node: Node) -> Iterator[str]:
    assert plan.steps is not None
    for port in signatures.ports(node):
        if not node.cannot_fire(port) and port not in _NOT_ON_THEIR_OWN.get(node.type, ()):
            yield port
    if plan.steps[node.id].timeout:
        yield "timed_out"
