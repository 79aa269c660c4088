"""Printing. Users' text is never markup, and never drives the terminal."""

import json
import re
import sys
from collections.abc import Iterable, Sequence
from typing import Any

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    return _CONTROL.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def say(text: str = "", *, error: bool = False, end: str = "\n") -> None:
    print(printable(text), file=sys.stderr if error else sys.stdout, end=end, flush=True)


def say_json(value: Any) -> None:
    say(json.dumps(value, ensure_ascii=False, indent=2))


def say_result(as_json: bool, value: Any, text: str) -> None:
    return say_json(value) if as_json else say(text)


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    from rich.cells import cell_len

    lines = [list(headings), *([" ".join(printable(str(cell)).split()) for cell in row] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    padded = (
        [cell + " " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)] for line in lines
    )
    return "\n".join("  ".join(line).rstrip() for line in padded)
