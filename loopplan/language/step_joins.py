"""Finds a `parallel` that would go on after a rejection, because of a branch in which nobody approved anything.

With `join: any` or a count, a rejected branch merely does not count. That is right for a vote, in which every branch
asks someone. It is wrong for an approval that races a timer, where the timer would win after the approver said no.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from loopplan.language.diagnostics import CompileError
from loopplan.language.draft import Draft
from loopplan.language.plan import Route
from loopplan.language.steps.base import Node
from loopplan.language.steps.branches import BranchesNode
from loopplan.language.steps.for_each import ForEachNode
from loopplan.language.steps.request_approval import ApprovalNode

_HINT = (
    "for a deadline, remove the branch that waits and put `timeout` beside the approval. Otherwise handle `rejected` "
    "with `continue: true`, and test has(steps.ID) after the `parallel`"
)


@dataclass(frozen=True)
class _Ahead:
    """What can happen between a place and the end of its body or branch."""

    finishes: bool = False
    finishes_unapproved: bool = False
    has_unhandled_rejection: bool = False
    has_failing_rejection: bool = False
    """A handler for `rejected` always ends in `fail`."""


def check_joins(draft: Draft, nodes: Mapping[str, Node], routes: Mapping[str, Mapping[str, Route]]) -> None:
    ahead_of: dict[str, _Ahead] = {}
    # Every route but the one from the end of a body leads to a later node.
    for node in reversed(list(nodes.values())):
        onward = {
            port: _Ahead(True, True) if route.port == "next" else ahead_of[route.node]
            for port, route in routes[node.id].items()
        }
        bodies = {port: onward.pop(port) for port in _bodies(node)}
        needed = node.branches.needed if isinstance(node, BranchesNode) else 1
        if needed < len(bodies):
            _check_join(draft, node, bodies)
        needs_approval = may_reject = isinstance(node, ApprovalNode)
        if bodies:
            collects = isinstance(node, ForEachNode) and node.for_each.collect_failures
            needs_approval = not collects and sum(body.finishes_unapproved for body in bodies.values()) < needed
            may_reject = any(body.has_unhandled_rejection for body in bodies.values())
        unapproved = [one for port, one in onward.items() if not (needs_approval and port == node.success_port)]
        # An outcome of the author's own, such as `send_back`, withholds approval as a rejection does.
        outcomes = node.request_approval.outcomes or () if isinstance(node, ApprovalNode) else ()
        handlers = [onward.get(port) for port in ("rejected", *outcomes)] if may_reject else []
        ahead_of[node.id] = _Ahead(
            any(one.finishes for one in onward.values()),
            any(one.finishes_unapproved for one in unapproved),
            None in handlers or any(one.has_unhandled_rejection for one in onward.values()),
            any(one and not one.finishes for one in handlers)
            or any(one.has_failing_rejection for one in onward.values()),
        )


def _check_join(draft: Draft, node: Node, branches: dict[str, _Ahead]) -> None:
    unapproved = [name for name, branch in branches.items() if branch.finishes_unapproved]
    unhandled = [name for name, branch in branches.items() if branch.has_unhandled_rejection]
    failing = [name for name, branch in branches.items() if branch.has_failing_rejection]
    for name in [*unhandled, *failing]:
        if other := next((one for one in unapproved if one != name), None):
            message = (
                f'a rejection fails only the branch "{name}", and "{other}" can finish with no approval, '
                "so the run could go on after a rejection"
            )
            # An author who wrote a handler may mean this, but may also expect its `fail` to end the run.
            return draft.source.report(
                (*draft.places[node.id], "join"),
                CompileError("step.rejection_ignored", message, _HINT),
                severity="error" if name in unhandled else "warning",
            )
    return None


def _bodies(node: Node) -> list[str]:
    """The ports that lead to the steps inside a step."""
    if isinstance(node, BranchesNode):
        return node.branches.names
    return {"for_each": ["do"], "repeat": ["repeat"]}.get(node.type, [])
