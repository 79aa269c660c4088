"""A plan as the boxes and curves of an SVG drawing."""

import asyncio
from collections import Counter, defaultdict
from dataclasses import dataclass

from api.console.graph_layout import LayoutLink, Slot, arrange
from loopplan.base.lru_cache import LruCache
from loopplan.language.plan import UNDO, Plan, Route
from loopplan.language.steps.end import EndNode
from loopplan.services.runs.plans import Published
from loopplan.services.runs.progress import NodeProgress, RunProgress

NODE_WIDTH = 184
"""The least. Long ids make all the nodes of a drawing wider."""
NODE_HEIGHT = 48
_ROW = 92
_MARGIN = 16
_LOOP_GAP = 20
_FAILURES = ("failed", "timed_out", "exhausted")
_BRANCHING = ("parallel", "fan_out", "loop", "branches", "for_each", "repeat")
_DRAWINGS_REMEMBERED = 64
_BLOCKS = ("branches", "for_each", "repeat")
_CLOSING = "."
"""After a block's id, this names the box that closes the block. No id has a dot."""
_BESIDE_NAME = 54
_SMALL = 11.5 / 13
"""An id on two lines is set in a smaller type."""


@dataclass(frozen=True)
class DrawnEdge:
    source: str
    port: str
    target: str
    path: str
    merges_at: Slot | None = None
    """The lane in which it joins another edge to the same node, and where its path ends."""
    opens_branch: bool = False
    first_of_body: str | None = None
    """For the way back to a `repeat`: the step with which each pass begins."""
    is_undo: bool = False

    @property
    def whole_path(self) -> str:
        if (lane := self.merges_at) is None:
            return self.path
        x, y, rest = lane.x, _top(lane.row) + NODE_HEIGHT, []
        while lane := lane.below:
            rest.append(lane)
        return self.path + _curves(x, y, rest)

    def taken(self, progress: RunProgress) -> bool:
        if self.first_of_body:
            loop, first = (progress.nodes.get(name) or NodeProgress() for name in (self.target, self.first_of_body))
            return len(first.steps) > loop.begun
        if self.is_undo:
            return self.target in progress.nodes
        source = progress.nodes.get(self.source)
        if source and self.opens_branch:
            # No event names the port by which a branch or a pass begins.
            return self.target.removesuffix(_CLOSING) in progress.nodes
        return source is not None and self.port in source.ports


@dataclass(frozen=True)
class Label:
    x: float
    y: float
    text: str


@dataclass(frozen=True)
class Drawing:
    left: float
    width: float
    height: float
    boxes: dict[str, tuple[float, float]]
    """The upper left corner of each node, and of the box that closes each block of steps."""
    node_width: int
    names: dict[str, list[str]]
    """Each node's whole id, on one line or two."""
    edges: list[DrawnEdge]
    labels: list[Label]
    catch_alls: list[str]
    """Failing ends that take the failure ports of several nodes. Those edges would hide the rest, and are not drawn."""
    loops: frozenset[str]
    """The nodes that run their bodies one pass after another."""


_drawings = LruCache[str, Drawing](_DRAWINGS_REMEMBERED)


async def drawing_of(published: Published) -> Drawing:
    digest = published.record.digest
    return _drawings.keep(digest, _drawings.get(digest) or await asyncio.to_thread(draw, published.plan))


def draw(plan: Plan) -> Drawing:
    routes, closing = _routes(plan)
    caught = Counter(route.node for _, port, route in routes if port in _FAILURES and _fails(plan, route))
    shown = [(s, port, route) for s, port, route in routes if port not in _FAILURES or caught[route.node] < 2]
    forward = [found for found in shown if found[2].port != "next"]
    links = [LayoutLink(source, route.node, _is_main(plan, port, route)) for source, port, route in forward]
    names = {name: _lines(name) for name in plan.nodes}
    longest = max(_text_width(line) * (_SMALL if len(lines) > 1 else 1) for lines in names.values() for line in lines)
    width = max(NODE_WIDTH, 2 * round((longest + _BESIDE_NAME) / 2))
    nodes, courses = arrange(plan.entry.node, [*plan.nodes, *closing], links, width)
    slots = {*nodes.values(), *(slot for course in courses for slot in course)}
    lefts: dict[int, float] = defaultdict(lambda: float("inf"))
    for slot in slots:
        lefts[slot.row] = min(lefts[slot.row], slot.x - slot.width / 2)
    edges, labels = _forward_edges(plan, nodes, forward, courses)
    back, more = _returning_edges(plan, nodes, [found for found in shown if found[2].port == "next"], lefts)
    left, right = min(lefts.values()) - _MARGIN, max(slot.x + slot.width / 2 for slot in slots) + _MARGIN
    return Drawing(
        left=left,
        width=right - left,
        height=_top(max(lefts)) + NODE_HEIGHT + 2 * _MARGIN,
        boxes={name: (slot.x - width / 2, _top(slot.row)) for name, slot in nodes.items()},
        node_width=width,
        names=names,
        edges=edges + back,
        labels=labels + more,
        catch_alls=[name for name, count in caught.items() if count > 1],
        loops=frozenset(name for name, node in plan.nodes.items() if node.type in ("loop", "repeat")),
    )


def _routes(plan: Plan) -> tuple[list[tuple[str, str, Route]], list[str]]:
    """The routes between boxes, and the boxes that close blocks.

    A compiled block's body leads back to the block's own node, and what follows leaves from there too. With a box
    after the body, the steps are drawn from top to bottom in the order in which they were written.
    """
    routes = [(source, port, route) for source, ports in plan.routes.items() for port, route in ports.items()]
    returned_to = dict.fromkeys(route.node for _, _, route in routes if route.port == "next")
    closing = {name: name + _CLOSING for name in returned_to if plan.nodes[name].type in _BLOCKS}
    drawn = [
        (
            closing.get(source, source) if port in ("completed", "rejected", *_FAILURES) else source,
            port,
            Route(node=closing[route.node]) if route.port == "next" and route.node in closing else route,
        )
        for source, port, route in routes
    ]
    loops = (name for name in closing if plan.nodes[name].type == "repeat")
    return drawn + [(closing[name], "", Route(node=name, port="next")) for name in loops], list(closing.values())


def _labels(ports: list[str], x: float, y: float) -> list[Label]:
    """For the ports of one node that lead the same way. `completed` goes without saying only when it is alone."""
    if ports in (["completed"], [""]):
        return []
    half = (len(ports) + 1) // 2
    lines = [", ".join(some) for some in (ports[:half], ports[half:]) if some]
    return [Label(x, y + 13 * number - 6.5 * (len(lines) - 1), line) for number, line in enumerate(lines)]


def _text_width(text: str) -> float:
    """An estimate, for a sans-serif type of 13 pixels."""
    return sum(
        12.5 if letter in "mwMW" else 9.8 if letter.isupper() else 4.6 if letter in "fijlrt-" else 7.8
        for letter in text
    )


def _lines(name: str) -> list[str]:
    """An id is never cut, because two that differ only at the end would look the same."""
    if _text_width(name) <= NODE_WIDTH - _BESIDE_NAME:
        return [name]
    middle = len(name) // 2
    breaks = [at for at in range(1, len(name)) if name[at - 1] in "_-" or name[at].isupper()]
    at = min(breaks, key=lambda at: abs(at - middle), default=middle)
    at = at if abs(at - middle) <= 5 else middle
    return [name[:at], name[at:]]


def _fails(plan: Plan, route: Route) -> bool:
    node = plan.nodes.get(route.node)
    # A `fail` with an `if` is on the main path, which goes on when the step is skipped.
    return isinstance(node, EndNode) and node.end.outcome == "failed" and not plan.routes.get(route.node)


def _is_main(plan: Plan, port: str, route: Route) -> bool:
    return port not in (*_FAILURES, "rejected") and not (_fails(plan, route) or _is_undo(plan, port))


def _is_undo(plan: Plan, port: str) -> bool:
    """In a graph, a condition's port may have any name."""
    return port == UNDO and plan.steps is not None


def _top(row: int) -> float:
    return _MARGIN + row * _ROW


def _forward_edges(
    plan: Plan, nodes: dict[str, Slot], routes: list[tuple[str, str, Route]], courses: list[list[Slot]]
) -> tuple[list[DrawnEdge], list[Label]]:
    leaving = defaultdict(list)
    for (source, port, route), course in zip(routes, courses, strict=True):
        leaving[source].append((port, route, course))
    edges, labels = [], []
    for source, ways in leaving.items():
        start, name, together = nodes[source], source.removesuffix(_CLOSING), defaultdict(list)
        y = _top(start.row) + NODE_HEIGHT
        for port, route, course in ways:
            # Each edge leaves on the side that it is going to, and the straight one from the middle.
            x = start.x + max(min(course[0].x - start.x, start.width * 0.38), -start.width * 0.38)
            together[course[0], x].append(port)
            merges_at = course[-1] if course[-1].below else None
            opens = plan.nodes[name].type in _BRANCHING and port not in ("completed", "rejected", "skipped", *_FAILURES)
            edges.append(
                DrawnEdge(
                    name,
                    port,
                    route.node,
                    f"M{x:g} {y:g}{_curves(x, y, course)}",
                    merges_at,
                    opens,
                    is_undo=_is_undo(plan, port),
                )
            )
        for (first, x), ports in together.items():
            is_far = len(together) > 3 or abs(first.x - x) >= NODE_WIDTH
            labels += _labels(ports, first.x if is_far else (x + first.x) / 2, y + (_ROW - NODE_HEIGHT) / 2 + 1)
    return edges, labels


def _curves(x: float, y: float, course: list[Slot]) -> str:
    moves = []
    for slot in course:
        # The last stretch is straight, for the arrow's head.
        straight = 0 if slot.below else 8
        top = _top(slot.row) - straight
        middle = (y + top) / 2
        x, y, from_x = slot.x, top + (straight - 1 if straight else NODE_HEIGHT), x
        if abs(x - from_x) < NODE_WIDTH:
            moves.append(f"C{from_x:g} {middle:g} {x:g} {middle:g} {x:g} {top:g}V{y:g}")
        else:
            # Long curves side by side would blur into a band, where straight runs coincide.
            corner = 10 if x > from_x else -10
            moves.append(f"V{middle - 10:g}q0 10 {corner} 10H{x - corner:g}")
            moves.append(f"Q{x:g} {middle:g} {x:g} {middle + 10:g}V{y:g}")
    return "".join(moves)


def _returning_edges(
    plan: Plan, nodes: dict[str, Slot], routes: list[tuple[str, str, Route]], lefts: dict[int, float]
) -> tuple[list[DrawnEdge], list[Label]]:
    """A pass's way back to its loop runs up the left of the rows between, outside that of any loop within."""
    returning: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for source, port, route in routes:
        returning[route.node][source].append(port)
    edges, labels, firsts = list[DrawnEdge](), list[Label](), dict(lefts)
    for name in sorted(returning, key=lambda name: -nodes[name].row):
        loop = nodes[name]
        rows = range(loop.row, max(nodes[source].row for source in returning[name]) + 1)
        lane = min(lefts[row] for row in rows) - _LOOP_GAP
        lefts.update(dict.fromkeys(rows, lane))
        side, top = loop.x - loop.width / 2, _top(loop.row)
        if side == firsts[loop.row]:
            last_leg = f"V{top + NODE_HEIGHT / 2 + 8:g}q0 -8 8 -8H{side - 1:g}"
        else:
            # Over its neighbours, or the edge would seem to come from one of them.
            last_leg = f"V{top - 7:g}q0 -8 8 -8H{side + 10:g}q6 0 6 6V{top - 1:g}"
        for source, ports in returning[name].items():
            x, y = nodes[source].x - loop.width / 2 + 14, _top(nodes[source].row) + NODE_HEIGHT
            path = f"M{x:g} {y:g}v8q0 8 -8 8H{lane + 8:g}q-8 0 -8 -8{last_leg}"
            first = plan.routes[name]["repeat"].node if source.endswith(_CLOSING) else None
            edges += (DrawnEdge(source, port, name, path, first_of_body=first) for port in ports)
            labels += _labels(ports, x + 4, y + (26 if len(ports) == 1 else 22))
    return edges, labels
