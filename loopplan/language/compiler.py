"""Source in; a compiled plan or diagnostics out. It needs no server, and raises on no input."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from pydantic.alias_generators import to_camel

from loopplan.base.shapes import JsonObject
from loopplan.language.configs import ConfigCheck, UsedName
from loopplan.language.diagnostics import CompileError, Diagnostic, Path, has_errors, suggest
from loopplan.language.draft import Draft, read_draft
from loopplan.language.edges import EdgeCheck
from loopplan.language.plan import FORMAT, Callee, Plan, Route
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
    names_used: Sequence[UsedName] = ()
    source: Source | None = None
    unnamed: Mapping[str, tuple[str, int]] = field(default_factory=dict)
    """See `Draft`. Lines are not part of the plan, or a new comment would make a new version."""


def compile_plan(source: Source, find_callee: FindCallee = lambda _: None, *, offline: bool = False) -> Compiled:
    """Offline, a called plan that cannot be found is no mistake: what depends on it is checked at publishing."""
    if not source.readable:
        return Compiled(source.diagnostics)
    draft = read_draft(source)
    _check_state(draft)
    find = partial(_find_callee, draft, find_callee, offline)
    if draft.steps is None:
        parts, names = _compile_graph(draft, find)
    else:
        # Imported here, so that checking a graph does not wait for it.
        from loopplan.language.step_lists import StepListCompiler

        parts, names = StepListCompiler(draft, find).compile()
    diagnostics = source.in_order()
    if has_errors(diagnostics) or not (header := draft.header):
        return Compiled(diagnostics, names_used=names)
    if header.visible_to:
        names = [*names, *(UsedName(kind, name, ("visibleTo", *at)) for kind, name, at in header.visible_to.names())]
    kept = ("description", "input", "output", "state", "startable_by", "visible_to")
    own = {name: getattr(header, name) for name in kept}
    if header.budget:
        own |= {"budget": header.budget, "format": FORMAT}
    return Compiled(diagnostics, Plan.model_construct(**own | parts), header.name, names, source, draft.unnamed)


def _compile_graph(draft: Draft, find: Callable[[CallPlan, Path], Callee | None]) -> tuple[JsonObject, list[UsedName]]:
    """The parts of the plan that do not come from its header, and the names that it uses."""
    calls = ((node.id, node.call_plan) for node in draft.nodes.values() if isinstance(node, CallPlanNode))
    found = ((name, find(call, draft.places[name])) for name, call in calls)
    callees = {name: callee.model_copy(update={"may_wait": None}) for name, callee in found if callee}
    signatures = Signatures(draft.input, draft.output, draft.state, draft.nodes, callees)
    edge_check = EdgeCheck(draft, signatures)
    for node in draft.nodes.values():
        environment = signatures.at(node).knowing(edge_check.presence.at(node.id))
        node.check(ConfigCheck(edge_check.checks, node, (*draft.places[node.id], to_camel(node.type)), environment))
    structure = Structure(draft, signatures, edge_check)
    routes: dict[str | None, dict[str, Route]] = {name: {} for name in (None, *draft.nodes)}
    for link in edge_check.links:
        left = structure.loops_left.get(link, 0)
        routes[link.source][link.port] = Route(
            node=link.target, port=link.entrance, bindings=link.bindings, loops_left=left
        )
    parts = {"entry": routes.pop(None).get(""), "nodes": draft.nodes, "routes": routes, "callees": callees}
    return parts, edge_check.checks.names


def _find_callee(draft: Draft, find_callee: FindCallee, offline: bool, call: CallPlan, at: Path) -> Callee | None:
    if not (callee := find_callee(call)) and not offline:
        wanted = f'version {call.version} of "{call.plan}"' if call.version else f'plan "{call.plan}"'
        hint = "publish it first, or apply the two together"
        draft.report((*at, "callPlan", "plan"), "ref.unknown", f"there is no {wanted}", hint)
    return callee


def warn_of_unknown_names(source: Source, names: Iterable[UsedName], known: Mapping[str, Collection[str]]) -> None:
    """`known` has the names that exist, for the kinds that can be checked. A member's may be in any letter case."""
    members = {name.casefold() for name in known.get("member", ())}
    for kind, name, path in names:
        if kind in known and name not in known[kind] and not (kind == "member" and name.casefold() in members):
            hint = suggest(name, known[kind], f"{kind}s") if known[kind] else None
            source.report(path, CompileError("name.unknown", f'there is no {kind} "{name}"', hint), severity="warning")


def _check_state(draft: Draft) -> None:
    for name, variable in (draft.state or {}).items():
        if variable.must_be_given:
            message = f'the required variable "{name}" has no value to start with'
            draft.report(("state", name, "default"), "field.missing", message, "give it a `default`")
