"""An author's mistakes, as data."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from loopplan.base.shapes import Model

Path = tuple[str | int, ...]
"""The keys and indexes that lead to a place in a document."""


class Diagnostic(Model):
    severity: Literal["error", "warning"] = "error"
    code: str
    message: str
    path: str = ""
    line: int = 1
    column: int = 1
    hint: str | None = None


@dataclass
class CompileError(Exception):
    """A problem found by code that does not know where in the source it is looking."""

    code: str
    message: str
    hint: str | None = None
    below: Path = ()
    """Where it is, inside the value that was being checked."""

    def __str__(self) -> str:
        return f"{self.message} ({self.hint})" if self.hint else self.message


def has_errors(diagnostics: Iterable[Diagnostic]) -> bool:
    return any(diagnostic.severity == "error" for diagnostic in diagnostics)


def format_path(path: Path) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path).removeprefix(".")


def suggest(name: str, known: Iterable[str], what: str) -> str:
    """A hint that names the nearest known name, or else the choices."""
    choices = list(known)
    # Comparing is slow, and a large plan can hold thousands of mistakes and thousands of names.
    candidates = choices if len(choices) <= 50 else [c for c in choices if c[:2] == name[:2]][:50]
    if nearest := difflib.get_close_matches(name[:128], candidates, n=1):
        return f'did you mean "{nearest[0]}"?'
    if not choices:
        return f"there are no {what} here"
    return f"the {what} here are {', '.join(choices[:12])}{' and more' if len(choices) > 12 else ''}"
