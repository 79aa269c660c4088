"""Series of numbers as SVG paths in a box of 100 by 100, which the page stretches. Pure."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self


@dataclass(frozen=True)
class Chart:
    kind: Literal["bars", "lines"]
    top: float
    """The value at the upper edge."""
    peak: float
    paths: list[str]

    @classmethod
    def of_bars(cls, *stacked: Sequence[float]) -> Self:
        peak = max(map(sum, zip(*stacked, strict=True)))
        top, slot = _round_up(peak), 100 / len(stacked[0])
        floors, paths = [100.0] * len(stacked[0]), []
        for series in stacked:
            bars = []
            for place, value in enumerate(series):
                if height := value / top * 100:
                    left = (place + 0.15) * slot
                    bars.append(f"M{left:.2f} {floors[place]:.1f}v{-height:.1f}h{slot * 0.7:.2f}v{height:.1f}z")
                    floors[place] -= height
            paths.append("".join(bars))
        return cls("bars", top, peak, paths)

    @classmethod
    def of_lines(cls, *lines: Sequence[float | None]) -> Self:
        peak = max(value or 0 for line in lines for value in line)
        top = _round_up(peak)
        return cls("lines", top, peak, [_line(line, top) for line in lines])


def _line(values: Sequence[float | None], top: float) -> str:
    moves, slot = [], 100 / len(values)
    for place, value in enumerate(values):
        if value is not None:
            point = f"{(place + 0.5) * slot:.2f} {100 - value / top * 100:.1f}"
            # A stroke of no length, so that a point between two gaps shows as a dot.
            moves.append(f"L{point}" if place and values[place - 1] is not None else f"M{point}h0")
    return "".join(moves)


def _round_up(peak: float) -> float:
    """A number whose half is round too."""
    power: float = 10 ** math.floor(math.log10(max(peak, 2)))
    return next(step * power for step in (1, 2, 4, 6, 8, 10) if step * power >= max(peak, 2))
