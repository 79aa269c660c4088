"""A plan as far as it could be read. Whatever is broken is reported and set aside, so the rest is still checked."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from pydantic import TypeAdapter, ValidationError

from loopplan.base import limits
from loopplan.language.diagnostics import CompileError, Path, suggest
from loopplan.language.document import Edge, Entry, Header
from loopplan.language.fields import Fields
from loopplan.language.shape import parse
from loopplan.language.source import Source
from loopplan.language.steps.base import Node
from loopplan.language.steps.registry import GRAPH_TYPES


@dataclass
class Draft:
    source: Source
    header: Header | None = None
    input: Fields | None = None
    output: Fields | None = None
    state: Fields | None = None
    entry: Entry | None = None
    on_failure: str | None = None
    nodes: dict[str, Node] = field(default_factory=dict)
    places: dict[str, Path] = field(default_factory=dict)
    """Where each node is written, the broken ones too."""
    edges: list[tuple[Path, Edge]] = field(default_factory=list)
    edges_lost: bool = False
    """An edge is broken, so a port or node that seems to have none may only seem so."""
    nodes_lost: bool = False
    steps: list[Any] | None = None
    """If the plan is a list of steps: that list, yet to be read."""
    unnamed: dict[str, tuple[str, int]] = field(default_factory=dict)
    """For each id that was made up for a step: the key that says what the step does, and its line."""

    def report(self, path: Path, code: str, message: str, hint: str | None = None) -> None:
        self.source.report(path, CompileError(code, message, hint))


def read_draft(source: Source) -> Draft:
    draft, written = Draft(source), source.value
    header = draft.header = parse(Header, written, source)
    if not isinstance(written, dict):
        return draft
    if header:
        draft.input, draft.output, draft.state = header.input, header.output, header.state
    else:
        draft.input, draft.output, draft.state = (
            _if_sound(Fields, written.get(key, {})) for key in ("input", "output", "state")
        )
    graph, steps = written.get("graph"), written.get("steps")
    if graph is None and steps is None:
        draft.report(("steps",), "field.missing", 'a plan needs "steps" or "graph"', 'add "steps" here')
    elif graph is not None and steps is not None:
        draft.report(("steps",), "field.invalid", 'a plan has either "steps" or "graph"', "keep one of the two")
    elif isinstance(steps, list):
        draft.steps = steps
    if not isinstance(graph, dict):
        return draft
    lists = {key: graph[key] for key in ("nodes", "edges") if isinstance(graph.get(key), list)}
    if header and header.graph:
        draft.entry, draft.on_failure = header.graph.entry, header.graph.on_failure
    else:
        draft.entry, draft.on_failure = _if_sound(Entry, graph.get("entry")), _if_sound(str, graph.get("onFailure"))
    draft.nodes_lost, draft.edges_lost = "nodes" not in lists, "edges" not in lists
    if len(lists.get("nodes", ())) > limits.NODES:
        draft.report(("graph", "nodes"), "yaml.invalid", f"the plan has more than the limit of {limits.NODES:,} nodes")
        return Draft(source)
    for index, node in enumerate(lists.get("nodes", ())):
        _read_node(draft, node, ("graph", "nodes", index))
    _read_edges(draft, lists.get("edges", []))
    return draft


def _if_sound(annotation: Any, written: Any) -> Any:
    with suppress(ValidationError):
        return TypeAdapter(annotation).validate_python(written, strict=True)
    return None


def _read_node(draft: Draft, written: Any, at: Path) -> None:
    if not isinstance(written, dict):
        parse(Node, written, draft.source, at)
        draft.nodes_lost = True
        return
    node, kind, name = None, written.get("type"), written.get("id")
    if isinstance(kind, str) and kind in GRAPH_TYPES:
        node = parse(GRAPH_TYPES[kind], written, draft.source, at)
    elif "type" in written:
        draft.report(
            (*at, "type"), "field.invalid", "this is not a node type", suggest(str(kind), GRAPH_TYPES, "types")
        )
    else:
        draft.report((*at, "type"), "field.missing", '"type" is missing', suggest("", GRAPH_TYPES, "types"))
    if not isinstance(name, str):
        draft.nodes_lost = True
    elif name in draft.places:
        draft.report((*at, "id"), "graph.duplicate_id", f'there is already a node "{name}"', "rename one of the two")
    else:
        draft.places[name] = at
        if node:
            draft.nodes[name] = node


def _read_edges(draft: Draft, written: list[Any]) -> None:
    names = set()
    for index, one in enumerate(written):
        at = ("graph", "edges", index)
        if not (edge := parse(Edge, one, draft.source, at)):
            draft.edges_lost = True
            continue
        if edge.id in names:
            message = f'there is already an edge "{edge.id}"'
            draft.report((*at, "id"), "graph.duplicate_id", message, "rename one of the two")
        names.add(edge.id)
        draft.edges.append((at, edge))
