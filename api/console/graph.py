"""A plan as the boxes and curves of an SVG drawing."""

import asyncio
from collections import Counter, defaultdict
from dataclasses import dataclass

from api.console.layers import NODE_WIDTH, LayoutLink, Slot, arrange
from loopplan.base.lru_cache import LruCache
from loopplan.language.plan import Plan, Route
from loopplan.language.steps.end import EndNode
from loopplan.services.runs.overview import RunProgress
from loopplan.services.runs.plans import Published

NODE_HEIGHT = 48
_ROW = 92
_MARGIN = 16
_LOOP_GAP = 20
_FAILURES = ("failed", "timed_out", "exhausted")
_BRANCHING = ("parallel", "fan_out", "loop")
_DRAWINGS_REMEMBERED = 64


@dataclass(frozen=True)
class DrawnEdge:
    source: str
    port: str
    target: str
    path: str
    label_at: tuple[float, float]
    merges_at: Slot | None = None
    """The lane in which it joins another edge to the same node, and where its path ends."""
    opens_branch: bool = False

    @property
    def whole_path(self) -> str:
        if (lane := self.merges_at) is None:
            return self.path
        x, y, rest = lane.x, _top(lane.row) + NODE_HEIGHT, []
        while lane := lane.below:
            rest.append(lane)
        return self.path + _curves(x, y, rest)

    def taken(self, progress: RunProgress) -> bool:
        source = progress.nodes.get(self.source)
        if source and self.opens_branch:
            # No event names the port by which a branch or a pass begins.
            return self.target in progress.nodes
        return source is not None and self.port in source.ports


@dataclass(frozen=True)
class Drawing:
    left: float
    width: float
    height: float
    boxes: dict[str, tuple[float, float]]
    """The upper left corner of each node."""
    edges: list[DrawnEdge]
    catch_alls: list[str]
    """Failing ends that take the failure ports of several nodes. Those edges would hide the rest, and are not drawn."""


_drawings = LruCache[str, Drawing](_DRAWINGS_REMEMBERED)


async def drawing_of(published: Published) -> Drawing:
    digest = published.record.digest
    return _drawings.keep(digest, _drawings.get(digest) or await asyncio.to_thread(draw, published.plan))


def draw(plan: Plan) -> Drawing:
    routes = [(source, port, route) for source, ports in plan.routes.items() for port, route in ports.items()]
    caught = Counter(route.node for _, port, route in routes if port in _FAILURES and _fails(plan, route))
    shown = [(s, port, route) for s, port, route in routes if port not in _FAILURES or caught[route.node] < 2]
    forward = [found for found in shown if found[2].port != "next"]
    links = [LayoutLink(source, route.node, _is_main(plan, port, route)) for source, port, route in forward]
    nodes, courses = arrange(plan.entry.node, list(plan.nodes), links)
    slots = {*nodes.values(), *(slot for course in courses for slot in course)}
    lefts: dict[int, float] = defaultdict(lambda: float("inf"))
    for slot in slots:
        lefts[slot.row] = min(lefts[slot.row], slot.x - slot.width / 2)
    edges = _forward_edges(plan, nodes, forward, courses)
    edges += _returning_edges(nodes, [found for found in shown if found[2].port == "next"], lefts)
    left, right = min(lefts.values()) - _MARGIN, max(slot.x + slot.width / 2 for slot in slots) + _MARGIN
    return Drawing(
        left=left,
        width=right - left,
        height=_top(max(lefts)) + NODE_HEIGHT + 2 * _MARGIN,
        boxes={name: (slot.x - NODE_WIDTH / 2, _top(slot.row)) for name, slot in nodes.items()},
        edges=edges,
        catch_alls=[name for name, count in caught.items() if count > 1],
    )


def _fails(plan: Plan, route: Route) -> bool:
    node = plan.nodes[route.node]
    return isinstance(node, EndNode) and node.end.outcome == "failed"


def _is_main(plan: Plan, port: str, route: Route) -> bool:
    return port not in (*_FAILURES, "rejected") and not _fails(plan, route)


def _top(row: int) -> float:
    return _MARGIN + row * _ROW


def _forward_edges(
    plan: Plan, nodes: dict[str, Slot], routes: list[tuple[str, str, Route]], courses: list[list[Slot]]
) -> list[DrawnEdge]:
    leaving = defaultdict(list)
    for (source, port, route), course in zip(routes, courses, strict=True):
        leaving[source].append((port, route, course))
    edges = []
    for source, ways in leaving.items():
        start, together, placed = nodes[source], Counter(course[0] for _, _, course in ways), Counter[Slot]()
        for port, route, course in ways:
            # Each edge leaves on the side that it is going to, and the straight one from the middle.
            x = start.x + max(min(course[0].x - start.x, NODE_WIDTH * 0.38), -NODE_WIDTH * 0.38)
            y = _top(start.row) + NODE_HEIGHT
            # Labels of several edges that run together are stacked.
            shift = (placed[course[0]] - (together[course[0]] - 1) / 2) * 13
            placed[course[0]] += 1
            label_x = course[0].x if len(ways) > 3 else (x + course[0].x) / 2
            label_at = label_x, y + (_ROW - NODE_HEIGHT) / 2 + shift + 1
            merges_at = course[-1] if course[-1].below else None
            opens = plan.nodes[source].type in _BRANCHING and port not in ("completed", *_FAILURES)
            edges.append(
                DrawnEdge(source, port, route.node, f"M{x:g} {y:g}{_curves(x, y, course)}", label_at, merges_at, opens)
            )
    return edges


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
    nodes: dict[str, Slot], routes: list[tuple[str, str, Route]], lefts: dict[int, float]
) -> list[DrawnEdge]:
    """A pass's way back to its loop runs up the left of the rows between, outside that of any loop within."""
    returning = defaultdict(list)
    for source, port, route in routes:
        returning[route.node].append((source, port))
    edges, firsts = [], dict(lefts)
    for name in sorted(returning, key=lambda name: -nodes[name].row):
        loop = nodes[name]
        rows = range(loop.row, max(nodes[source].row for source, _ in returning[name]) + 1)
        lane = min(lefts[row] for row in rows) - _LOOP_GAP
        lefts.update(dict.fromkeys(rows, lane))
        side, top = loop.x - NODE_WIDTH / 2, _top(loop.row)
        if side == firsts[loop.row]:
            last_leg = f"V{top + NODE_HEIGHT / 2 + 8:g}q0 -8 8 -8H{side - 1:g}"
        else:
            # Over its neighbours, or the edge would seem to come from one of them.
            last_leg = f"V{top - 7:g}q0 -8 8 -8H{side + 10:g}q6 0 6 6V{top - 1:g}"
        for source, port in returning[name]:
            x, y = nodes[source].x - NODE_WIDTH / 2 + 14, _top(nodes[source].row) + NODE_HEIGHT
            path = f"M{x:g} {y:g}v8q0 8 -8 8H{lane + 8:g}q-8 0 -8 -8{last_leg}"
            edges.append(DrawnEdge(source, port, name, path, (x + 4, y + 26)))
    return edges
