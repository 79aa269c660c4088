"""Source in; a compiled plan or diagnostics out. It needs no server, and raises on no input."""

from collections.abc import Callable
from dataclasses import dataclass

from loopplan.language.configs import ConfigCheck
from loopplan.language.diagnostics import Diagnostic, has_errors
from loopplan.language.draft import Draft, read_draft
from loopplan.language.edges import EdgeCheck, Link
from loopplan.language.plan import Callee, Plan, Route
from loopplan.language.signatures import Signatures
from loopplan.language.source import Source
from loopplan.language.steps.call_plan import CallPlan, CallPlanNode
from loopplan.language.structure import Structure

FindCallee = Callable[[CallPlan], Callee | None]


@dataclass(frozen=True)
class Compiled:
    diagnostics: list[Diagnostic]
    plan: Plan | None = None
    name: str | None = None


def compile_plan(source: Source, find_callee: FindCallee = lambda _: None, *, offline: bool = False) -> Compiled:
    """Offline, a called plan that cannot be found is no mistake: what depends on it is checked at publishing."""
    if not source.readable:
        return Compiled(source.diagnostics)
    draft = read_draft(source)
    callees = _find_callees(draft, find_callee, offline)
    signatures = Signatures(draft.input, draft.output, draft.state, draft.nodes, callees)
    _check_state(draft)
    edge_check = EdgeCheck(draft, signatures)
    for node in draft.nodes.values():
        node.check(ConfigCheck(draft, signatures, edge_check, node))
    structure = Structure(draft, signatures, edge_check)
    diagnostics = source.in_order()
    if has_errors(diagnostics) or not (header := draft.header):
        return Compiled(diagnostics)

    def route(link: Link) -> Route:
        left = structure.loops_left.get(link, 0)
        return Route(node=link.target, port=link.entrance, bindings=link.bindings, loops_left=left)

    entry, *edges = edge_check.links
    routes: dict[str, dict[str, Route]] = {name: {} for name in draft.nodes}
    for link in edges:
        routes[link.source or ""][link.port] = route(link)
    plan = Plan.model_construct(
        description=header.description,
        input=header.input,
        output=header.output,
        state=header.state,
        startable_by=header.startable_by,
        entry=route(entry),
        nodes=draft.nodes,
        routes=routes,
        callees=callees,
    )
    return Compiled(diagnostics, plan, header.name)


def _find_callees(draft: Draft, find_callee: FindCallee, offline: bool) -> dict[str, Callee]:
    callees = {}
    for node in draft.nodes.values():
        if not isinstance(node, CallPlanNode):
            continue
        if callee := find_callee(call := node.call_plan):
            callees[node.id] = callee
        elif not offline:
            wanted = f'version {call.version} of "{call.plan}"' if call.version else f'plan "{call.plan}"'
            at = (*draft.places[node.id], "callPlan", "plan")
            draft.report(at, "ref.unknown", f"there is no {wanted}", "publish it first, or apply the two together")
    return callees


def _check_state(draft: Draft) -> None:
    for name, field in (draft.state or {}).items():
        if field.must_be_given:
            message = f'the required variable "{name}" has no value to start with'
            draft.report(("state", name, "default"), "field.missing", message, "give it a `default`")
