"""Lays out a user's JSON for reading. Nothing is left out: what is too large or too deep stays JSON."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from typing import Any, Literal

from pydantic_core import to_json

from loopplan.base import jsontext, limits
from loopplan.language.diagnostics import CompileError
from loopplan.language.fields import Field, Fields
from loopplan.language.times import parse_duration, parse_timestamp
from loopplan.language.typing_rules import ANY, record
from loopplan.services.runs.plans import Published

_MOST_VALUES = 2500
"""Templates are rendered on the event loop, so this bounds the time that one page can take from the others."""
_MOST_ROWS = 200
_MOST_COLUMNS = 20
_LONGEST_HEADING = 64
_DEEPEST = 5
_MOST_INDENTED = 32 * limits.KIB
_MOST_LINKS = 20
_LONG_CELL = 20

# Only ASCII, and no user name before the host, so that an address cannot pass for another one.
_LINK = re.compile(
    r"((?<![a-z0-9])https?://[a-z0-9.-]++(?::\d++)?+(?![\w@:%])"
    r"(?:[/?#](?:[!#-;=?-~]*[\w/=#&%+~-])?)?)",
    re.ASCII | re.IGNORECASE,
)
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\x00-\x7f]+")
_AMOUNT = re.compile(
    r"(amount|balance|budget|byte|cent|cost|count|fee|price|qty|quantity|salary|subtotal|sum|tax|token|total)s?"
    r"|.*(金额|价|数量|合计|预算|费)"
)
_IDENTIFIER = re.compile(r"(account|center|code|id|no|num|number|order|phone|pin|port|ref|sku|year|zip)s?|.*[号年码]")

Kind = Literal["text", "number", "boolean", "time", "duration", "json", "block", "fields", "list", "table"]


@dataclass(frozen=True, slots=True)
class Heading:
    name: str
    description: str | None
    is_numeric: bool = False
    is_long: bool = False
    """On a narrow screen, such a column gets a line of its own in each row."""


@dataclass(frozen=True, slots=True)
class Shown:
    """What `values.html` draws."""

    kind: Kind
    content: Any
    headings: tuple[Heading, ...] = ()
    rest: str = ""
    """The items or fields that did not fit, as JSON."""
    rest_count: int = 0


def lay_out(value: Any, fields: Fields | None = None) -> Shown:
    return _Layout().of(value, ANY if fields is None else record(fields), "", 0)


def input_fields(published: Published, node_id: str) -> Fields:
    """What is known of a node's input. In a list of steps, that is the types of the expressions in its `with`."""
    plan, signatures = published.plan, published.signatures
    if node_id not in plan.nodes:
        # The run has moved to a version without this node.
        return {}
    if plan.steps is None:
        return signatures.takes(plan.nodes[node_id]) or {}
    found: Fields = {}
    for name, value in (plan.steps[node_id].given or {}).items():
        with suppress(CompileError):
            found[name] = signatures.at(plan.nodes[node_id]).type_of(value)
    return found


def exact_number(value: float, grouped: bool = False) -> str:
    """Every digit that the value has, with no exponent unless it is extreme."""
    if isinstance(value, float) and value and not 1e-9 <= abs(value) < 1e21:
        return repr(value)
    return format(Decimal(repr(value).removesuffix(".0")), ",f" if grouped else "f")


def readable_number(value: float, name: str, declared_type: str = "any") -> str:
    """A whole number may be an id or a year, so its digits are grouped only if something says that it is an amount."""
    words = [word.lower() for word in _WORD.findall(name[-_LONGEST_HEADING:])]
    if words and _IDENTIFIER.fullmatch(words[-1]):
        return exact_number(value)
    is_amount = declared_type == "number" or value % 1 != 0 or any(map(_AMOUNT.fullmatch, words))
    return exact_number(value, is_amount)


def _in_units(span: timedelta) -> list[tuple[str, str]]:
    minutes, seconds = divmod(span.seconds, 60)
    amounts = {"d": span.days, "h": minutes // 60, "min": minutes % 60, "s": seconds + span.microseconds / 1e6}
    return [(exact_number(round(amount, 6)), unit) for unit, amount in amounts.items() if amount] or [("0", "s")]


class _Layout:
    def __init__(self) -> None:
        self._room = _MOST_VALUES
        self._room_to_indent = _MOST_INDENTED

    def of(self, value: Any, field: Field, name: str, depth: int) -> Shown:
        self._room -= 1
        if isinstance(value, bool):
            return Shown("boolean", value)
        if isinstance(value, int | float):
            return Shown("number", readable_number(value, name, field.type))
        if not value:
            return Shown("json", jsontext.dumps(value))
        if isinstance(value, str):
            return self._text(value, field)
        if depth >= _DEEPEST or self._room <= 0:
            return Shown("block", self._json(value))
        if isinstance(value, dict):
            return self._fields(value, field.properties or {}, depth)
        if columns := _columns_of(value[:_MOST_ROWS], field.items or ANY):
            return self._table(value, columns, depth)
        items = [self.of(item, field.items or ANY, name, depth + 1) for item in value[:_MOST_ROWS] if self._room > 0]
        return _with_rest("list", items, (), value[len(items) :])

    def _text(self, text: str, field: Field) -> Shown:
        with suppress(ValueError):
            if field.type in ("timestamp", "any"):
                return Shown("time", (parse_timestamp(text), text))
            if field.type == "duration":
                return Shown("duration", _in_units(parse_duration(text)))
        # Plain text and links take turns.
        pieces = _LINK.split(text, _MOST_LINKS) if "://" in text and self._room > 0 else [text]
        self._room -= len(pieces) // 2
        return Shown("text", pieces)

    def _fields(self, value: dict[str, Any], declared: Fields, depth: int) -> Shown:
        headings, shown = list[Heading](), list[Shown]()
        for name, item in value.items():
            # A field that follows a long list, such as its total, must not be pushed into the JSON.
            if len(shown) >= _MOST_ROWS or (self._room <= 0 and depth):
                break
            field = declared.get(name, ANY)
            headings.append(Heading(name, field.description))
            shown.append(self.of(item, field, name, depth + 1))
        rest = dict(list(value.items())[len(shown) :])
        return Shown("fields", shown, tuple(headings), self._json(rest) if rest else "", len(rest))

    def _table(self, value: list[Any], columns: Fields, depth: int) -> Shown:
        rows = [
            [self.of(row[name], field, name, depth + 2) if name in row else None for name, field in columns.items()]
            for row in value[:_MOST_ROWS]
            if self._room > 0
        ]
        headings = []
        for (name, field), column in zip(columns.items(), zip(*rows, strict=True), strict=True):
            cells = [cell for cell in column if cell and cell.kind != "json"]
            is_numeric = all(cell.kind == "number" for cell in cells)
            headings.append(Heading(name, field.description, is_numeric, any(map(_is_long, cells))))
        return _with_rest("table", rows, tuple(headings), value[len(rows) :])

    def _json(self, value: Any) -> str:
        # Indenting a deep value can make it a hundred times as long.
        self._room_to_indent -= jsontext.size(value)
        return to_json(value, indent=2 if self._room_to_indent >= 0 else None).decode()


def _columns_of(rows: list[Any], item: Field) -> Fields | None:
    """The columns, if the rows are objects that are enough alike."""
    if not all(isinstance(row, dict) and len(row) <= _MOST_COLUMNS for row in rows):
        return None
    names = dict.fromkeys(name for row in rows for name in row)
    if len(names) > _MOST_COLUMNS or any(len(name) > _LONGEST_HEADING for name in names):
        return None
    if item.properties is None and (len(rows) < 2 or 2 * sum(map(len, rows)) <= len(rows) * len(names)):
        return None
    declared = item.properties or {}
    return {name: declared.get(name, ANY) for name in (*declared, *names) if name in names}


def _is_long(cell: Shown) -> bool:
    if cell.kind == "text":
        return sum(map(len, cell.content)) > _LONG_CELL
    return cell.kind in ("time", "block", "fields", "list", "table")


def _with_rest(kind: Kind, content: list[Any], headings: tuple[Heading, ...], rest: list[Any]) -> Shown:
    return Shown(kind, content, headings, "\n".join(map(jsontext.dumps, rest)), len(rest))
