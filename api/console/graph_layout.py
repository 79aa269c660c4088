"""Places a graph's nodes in rows, and finds lanes for the edges that pass through a row."""

from collections import defaultdict
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from itertools import pairwise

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
