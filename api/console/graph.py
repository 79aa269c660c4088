"""A plan as the boxes and curves of an SVG drawing."""

import asyncio
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from itertools import pairwise

from loopplan.base.lru_cache import LruCache
from loopplan.language.plan import Plan, Route
from loopplan.language.steps.end import EndNode
from loopplan.services.runs.overview import RunProgress
from loopplan.services.runs.plans import Published

NODE_WIDTH = 184
_LANE_WIDTH = 4
_GAP = 24
_MOST_LANES = 20_000
"""Past this, long edges go straight to their targets: lanes can number nodes times rows."""
_ASIDE = 0.001


@dataclass(frozen=True)
class LayoutLink:
    source: str
    target: str
    main: bool
    """False for a way out, such as a rejection, which gives way to the main path."""


@dataclass(eq=False)
class Slot:
    """A node's place in a row, or a lane in which edges pass through the row."""

    row: int
    width: float
    x: float = 0
    weight: float = _ASIDE
    above: list[tuple["Slot", float, int]] = field(default_factory=list)
    """Where its edges come from, how hard each pulls, and each one's rank among its source's."""
    below: "Slot | None" = None
    """Where a lane goes on to."""


def arrange(
    entry: str, names: list[str], links: list[LayoutLink], width: int
) -> tuple[dict[str, Slot], list[list[Slot]]]:
    """Each node's slot, and for each link the slots that it passes through after its source."""
    nodes = {name: Slot(row, width) for name, row in _rows(entry, names, links).items()}
    lanes: dict[tuple[str, int], Slot] = {}
    courses = []
    with_lanes = _lanes_needed(nodes, links) <= _MOST_LANES
    for rank, link in enumerate(links):
        slot, target, course = nodes[link.source], nodes[link.target], []
        pull = 1 if link.main else _ASIDE
        for row in range(slot.row + 1, target.row) if with_lanes else ():
            # Edges to one node share their lanes, so an edge needs only go as far as the first that is there.
            shared = (link.target, row) in lanes
            lane = lanes.setdefault((link.target, row), Slot(row, _LANE_WIDTH))
            lane.above.append((slot, _ASIDE**2 if shared else pull, rank))
            course.append(slot := lane)
            if shared:
                break
        else:
            target.above.append((slot, pull * (0.1 if course else 1), rank))
            course.append(target)
        for lane, following in pairwise(course):
            lane.below = following
        if link.main:
            target.weight = 1
        courses.append(course)
    rows = defaultdict(list)
    for slot in (*nodes.values(), *lanes.values()):
        rows[slot.row].append(slot)
    for row in sorted(rows):
        _spread(rows[row])
    return nodes, courses


def _rows(entry: str, names: list[str], links: list[LayoutLink]) -> dict[str, int]:
    sources: dict[str, list[str]] = {name: [] for name in names}
    for link in links:
        sources[link.target].append(link.source)
    rows: dict[str, int] = {}
    for name in TopologicalSorter(sources).static_order():
        rows[name] = max((rows[source] + 1 for source in sources[name]), default=0)
    last = max(rows.values())
    # An end that only undrawn edges lead to stands beside the other ends.
    return {name: rows[name] if sources[name] or name == entry else max(last, 1) for name in names}


def _lanes_needed(nodes: dict[str, Slot], links: list[LayoutLink]) -> int:
    longest: dict[str, int] = defaultdict(int)
    for link in links:
        longest[link.target] = max(longest[link.target], nodes[link.target].row - nodes[link.source].row - 1)
    return sum(longest.values())


def _spread(row: list[Slot]) -> None:
    """Put each slot under what leads to it. Slots that would overlap move apart as a block, the heavy ones least."""
    for slot in row:
        if slot.above:
            slot.x = sum(up.x * pull for up, pull, _ in slot.above) / sum(pull for _, pull, _ in slot.above)
    rightmost = max((slot.x for slot in row if slot.above), default=0)
    for slot in row:
        if not slot.above:
            slot.x, slot.weight = rightmost, _ASIDE**2
    row.sort(key=lambda slot: (round(slot.x), not slot.above, -slot.weight, slot.above[0][2] if slot.above else 0))
    offsets, edge = [], 0.0
    blocks: list[tuple[float, float, int]] = []
    for slot in row:
        offsets.append(edge + slot.width / 2)
        edge += slot.width + _GAP
        start, weight, size = slot.x - offsets[-1], slot.weight, 1
        while blocks and blocks[-1][0] > start:
            other, other_weight, other_size = blocks.pop()
            start = (start * weight + other * other_weight) / (weight + other_weight)
            weight, size = weight + other_weight, size + other_size
        blocks.append((start, weight, size))
    starts = [start for start, _, size in blocks for _ in range(size)]
    for slot, start, offset in zip(row, starts, offsets, strict=True):
        slot.x = round(start + offset)


NODE_HEIGHT = 48
_ROW = 92
_MARGIN = 16
_LOOP_GAP = 20
_FAILURES = ("failed", "timed_out", "exhausted")
_BRANCHING = ("parallel", "fan_out", "loop", "branches", "for_each", "repeat")
_DRAWINGS_REMEMBERED = 64
_BESIDE_NAME = 54
_SMALL = 11.5 / 13
"""An id on two lines is set in a smaller type."""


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
    is_shared: bool = False
    """Another port of its source leads the same way, so even `completed` needs its label."""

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
    node_width: int
    names: dict[str, list[str]]
    """Each node's whole id, on one line or two."""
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
    names = {name: _lines(name) for name in plan.nodes}
    longest = max(_text_width(line) * (_SMALL if len(lines) > 1 else 1) for lines in names.values() for line in lines)
    width = max(NODE_WIDTH, 2 * round((longest + _BESIDE_NAME) / 2))
    nodes, courses = arrange(plan.entry.node, list(plan.nodes), links, width)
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
        boxes={name: (slot.x - width / 2, _top(slot.row)) for name, slot in nodes.items()},
        node_width=width,
        names=names,
        edges=edges,
        catch_alls=[name for name, count in caught.items() if count > 1],
    )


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
            x = start.x + max(min(course[0].x - start.x, start.width * 0.38), -start.width * 0.38)
            y = _top(start.row) + NODE_HEIGHT
            # Labels of several edges that run together are stacked.
            shift = (placed[course[0]] - (together[course[0]] - 1) / 2) * 13
            placed[course[0]] += 1
            label_x = course[0].x if len(ways) > 3 else (x + course[0].x) / 2
            label_at = label_x, y + (_ROW - NODE_HEIGHT) / 2 + shift + 1
            merges_at = course[-1] if course[-1].below else None
            opens = plan.nodes[source].type in _BRANCHING and port not in ("completed", *_FAILURES)
            path = f"M{x:g} {y:g}{_curves(x, y, course)}"
            edges.append(DrawnEdge(source, port, route.node, path, label_at, merges_at, opens, together[course[0]] > 1))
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
        side, top = loop.x - loop.width / 2, _top(loop.row)
        if side == firsts[loop.row]:
            last_leg = f"V{top + NODE_HEIGHT / 2 + 8:g}q0 -8 8 -8H{side - 1:g}"
        else:
            # Over its neighbours, or the edge would seem to come from one of them.
            last_leg = f"V{top - 7:g}q0 -8 8 -8H{side + 10:g}q6 0 6 6V{top - 1:g}"
        together, placed = Counter(source for source, _ in returning[name]), Counter[str]()
        for source, port in returning[name]:
            x, y = nodes[source].x - loop.width / 2 + 14, _top(nodes[source].row) + NODE_HEIGHT
            path = f"M{x:g} {y:g}v8q0 8 -8 8H{lane + 8:g}q-8 0 -8 -8{last_leg}"
            label_at = x + 4, y + 14 + 12 * placed[source] + (12 if together[source] == 1 else 0)
            placed[source] += 1
            edges.append(DrawnEdge(source, port, name, path, label_at, is_shared=together[source] > 1))
    return edges
