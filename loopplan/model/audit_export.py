"""Writes the audit's entries, as the API gives them, as JSON Lines or CSV. Pure."""

import csv
import io
import json
import re
from collections.abc import Iterable
from typing import Any, Literal

Format = Literal["jsonl", "csv"]

_COLUMNS = (
    *("id", "at", "category", "type", "actor.type", "actor.id", "onBehalfOf"),
    *("credential.type", "credential.id", "credential.issuedBy.id", "plan", "runId", "stepId", "subject"),
    *("details.decision", "details.comment", "details.text", "details"),
)
# A spreadsheet may split a cell at a semicolon or a tab if that is its locale's separator, and then at a line break.
_FORMULA = re.compile(r'(^|[;\t\r\n])((?:[^\S\t\r\n]|["\u200b\ufeff])*[=+\-@\uff1d\uff0b\uff0d\uff20])')
# JSON allows these in a string, but some readers end a line at them.
_LINE_BREAKS = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}


def heading(form: Format) -> str:
    return _row(name.removeprefix("details.") for name in _COLUMNS) if form == "csv" else ""


def line(entry: dict[str, Any], form: Format) -> str:
    if form == "jsonl":
        return json.dumps(entry, ensure_ascii=False).translate(_LINE_BREAKS) + "\n"
    return _row(_inert(_cell(entry, column)) for column in _COLUMNS)


def _inert(cell: str) -> str:
    """An apostrophe makes a spreadsheet read what follows as text."""
    return ("'" if cell.startswith(("\t", "\r", "\n")) else "") + _FORMULA.sub(r"\1'\2", cell)


def _cell(entry: dict[str, Any], column: str) -> str:
    value: Any = entry
    for name in column.split("."):
        value = value.get(name) if value else None
    return json.dumps(value, ensure_ascii=False) if isinstance(value, dict) else value or ""


def _row(cells: Iterable[str]) -> str:
    csv.writer(text := io.StringIO(), quoting=csv.QUOTE_ALL, lineterminator="\n").writerow(cells)
    return text.getvalue()
