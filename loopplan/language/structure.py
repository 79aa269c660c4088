"""Checks the graph as a whole: what is reachable, what repeats, and which branch or loop body each node lies in."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from loopplan.base import limits
from loopplan.language.diagnostics import CompileError
from loopplan.language.draft import Draft
from loopplan.language.edges import EdgeCheck, Link
from loopplan.language.signatures import Signatures
from loopplan.language.steps.end import EndNode
from loopplan.language.steps.fan_out import FanOutNode
from loopplan.language.steps.join import JoinNode
from loopplan.language.steps.loop import LoopNode
from loopplan.language.steps.parallel import ParallelNode


class Region(NamedTuple):
    """A branch or a loop's body: all that lies behind one port of the node that opens it."""

    opener: str
    port: str
    is_loop: bool

    def __str__(self) -> str:
        return f'the body of "{self.opener}"' if self.is_loop else f'the branch "{self.port}" of "{self.opener}"'


Nest = tuple[Region, ...]


class Structure:
    def __init__(self, draft: Draft, signatures: Signatures, edge_check: EdgeCheck) -> None:
        self._draft, self._openers = draft, signatures.openers
        self._into: dict[str, list[Link]] = defaultdict(list)
        self._out_of: dict[str | None, list[Link]] = defaultdict(list)
        for link in edge_check.links:
            self._into[link.target].append(link)
            self._out_of[link.source].append(link)
        self._nests: dict[str | None, Nest] = {None: ()}
        self._leading_to: dict[str, set[str | None]] = {}
        self.loops_left: dict[Link, int] = {}
        order = self._in_order()
        if edge_check.whole:
            self._check_reachable()
            for name in order:
                self._place(name)
            for link in edge_check.links:
                if link.entrance == "next" and link.source in self._nests:
                    self._close_pass(link)

    def _check_reachable(self) -> None:
        reached = _closure([None], lambda name: (link.target for link in self._out_of[name]))
        for name, at in self._draft.places.items():
            if name not in reached and name != self._draft.on_failure:
                hint = "lead an edge to it, or remove it"
                self._draft.report(at, "graph.unreachable", f'no way leads from the entry to "{name}"', hint)

    def _in_order(self) -> list[str]:
        """Each node after all that lead to it, passes aside. If there is a cycle, it is reported and there is none."""
        before = {
            name: [link.source for link in self._into[name] if link.source and link.entrance != "next"]
            + ([self._openers[name].id] if name in self._openers and node.type == "join" else [])
            for name, node in self._draft.nodes.items()
        }
        try:
            return list(TopologicalSorter(before).static_order())
        except CycleError as error:
            cycle = error.args[1]
            closing = next((link.at for link in self._into[cycle[-1]] if link.source == cycle[-2]), None)
            hint = "only a `loop` may repeat: lead the last edge of a pass to the loop's port `next`"
            message = f"the edges go round in a circle: {' -> '.join(cycle)}"
            self._draft.report(closing or self._draft.places[cycle[0]], "graph.cycle", message, hint)
            return []

    def _place(self, name: str) -> None:
        node = self._draft.nodes[name]
        links = [link for link in self._into[name] if link.source in self._nests and link.entrance != "next"]
        if isinstance(node, EndNode):
            for link in links:
                self._reach_end(node, link)
        elif isinstance(node, JoinNode):
            self._reach_join(name, links)
        elif links:
            arrivals = {link: self._arrive(link, lambda loop: name not in self._inside(loop)) for link in links}
            nest = self._nests[name] = self._choose(name, list(arrivals.values()))
            for link, other in arrivals.items():
                if other != nest:
                    self._crossed(link, f'"{name}" is {_where(nest)}, but this edge comes from {_where(other, "")}')
            if len(nest) > limits.NESTING:
                message = f"branches and loops are nested deeper than the limit of {limits.NESTING} levels"
                self._draft.report(self._draft.places[name], "yaml.invalid", message)
                del self._nests[name]

    def _choose(self, name: str, nests: list[Nest]) -> Nest:
        """Where edges disagree: a node that leads on to the end of a region is in it, and any other is past it."""
        deepest, shallowest = max(nests, key=len), min(nests, key=len)
        return deepest if len(deepest) == len(shallowest) or name in self._inside(deepest[-1].opener) else shallowest

    def _reach_end(self, end: EndNode, link: Link) -> None:
        branches = [region for region in self._arrive(link, lambda _: True) if not region.is_loop]
        if branches and end.end.outcome == "succeeded":
            message = f'"{end.id}" is reached inside {branches[-1]}, which fails the run: run.invalid_branch_terminal'
            mistake = CompileError("graph.branch_terminal", message, "lead the branch to its join, and end after that")
            self._draft.source.report((*link.at, "target"), mistake, severity="warning")

    def _reach_join(self, name: str, links: list[Link]) -> None:
        opener = self._openers.get(name)
        for link in links:
            nest = self._arrive(link, lambda _: True)
            if not opener:
                self._crossed(link, f'no `parallel` or `fan_out` names "{name}" as its join')
            elif not nest or nest[-1].opener != opener.id:
                self._crossed(link, f'"{name}" joins "{opener.id}", but this edge comes from {_where(nest, "")}')
        if opener and opener.id in self._nests:
            self._nests[name] = self._nests[opener.id]

    def _close_pass(self, link: Link) -> None:
        nest = self._arrive(link, lambda loop: loop != link.target)
        if not nest or nest[-1].opener != link.target:
            self._crossed(link, f'only the body of "{link.target}" may end a pass; this comes from {_where(nest, "")}')

    def _arrive(self, link: Link, leaves: Callable[[str], bool]) -> Nest:
        """Where a link comes out, once it has left the innermost loops that it does leave."""
        nest, source = self._nests[link.source], self._draft.nodes.get(link.source or "")
        if source and (
            isinstance(source, ParallelNode)
            or (isinstance(source, FanOutNode | LoopNode) and link.port in ("item", "body"))
        ):
            nest = (*nest, Region(source.id, link.port, isinstance(source, LoopNode)))
        self.loops_left[link] = 0
        while nest and nest[-1].is_loop and leaves(nest[-1].opener):
            nest = nest[:-1]
            self.loops_left[link] += 1
        return nest

    def _inside(self, opener: str) -> set[str | None]:
        """The nodes from which a way leads to this loop's `next`, or to this node's join."""
        if opener not in self._leading_to:
            joins = [join for join, node in self._openers.items() if node.id == opener]
            ends = self._into[joins[0]] if joins else [link for link in self._into[opener] if link.entrance == "next"]
            self._leading_to[opener] = _closure(
                [link.source for link in ends],
                lambda name: () if name in (opener, None) else (link.source for link in self._into[name or ""]),
            )
        return self._leading_to[opener]

    def _crossed(self, link: Link, message: str) -> None:
        hint = "a branch or a loop's body is entered by its port, and a branch is left by its join or an `end`"
        self._draft.report((*link.at, "target"), "graph.scope_crossed", message, hint)


def _where(nest: Nest, preposition: str = "in ") -> str:
    if nest:
        return f"{preposition}{nest[-1]}"
    return "at the top level" if preposition else "the top level"


def _closure(start: list[str | None], step: Callable[[str | None], Iterable[str | None]]) -> set[str | None]:
    seen, waiting = set(start), list(start)
    while waiting:
        for name in step(waiting.pop()):
            if name not in seen:
                seen.add(name)
                waiting.append(name)
    return seen
