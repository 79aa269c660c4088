"""Declared fields as a form's controls, and the submitted controls as typed JSON. `controls.html` draws them.

A control is named `PREFIX.PATH`, such as `input.lines.0.sku`, so it cannot collide with the form's other fields.
"""

import dataclasses
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, tzinfo
from typing import Any, Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic_core import to_json

from api.console import control_text
from api.console.values import exact_number
from api.console.visits import Visit
from loopplan.base import jsontext
from loopplan.base.errors import ApiError
from loopplan.base.shapes import JsonObject
from loopplan.language.fields import Field, Fields, conform
from loopplan.language.typing_rules import record
from loopplan.model.agents import Agent
from loopplan.model.directory import Listed, Member, Scope
from loopplan.services.directory import operations

_DIRECTORY: dict[str, type[Listed]] = {"member": Member, "agent": Agent, "scope": Scope}
_UNKNOWN = {"member": "there is no such member", "agent": "there is no such agent", "scope": "there is no such scope"}
_NAMES_SUGGESTED = 200
_LISTS_WITHIN_LISTS = 2
_LARGEST_LIST = 1000
"""In controls. A list that starts larger is edited as JSON."""
_MOST_IN_ROWS = 2000.0
_ROW_KEY = re.compile(r"[0-9]{1,6}")

Kind = Literal["group", "rows", "choice", "json", "text", "number", "date", "time", "duration", "name"]
_KINDS: dict[str, Kind] = {
    "string": "text",
    "integer": "number",
    "number": "number",
    "boolean": "choice",
    "date": "date",
    "timestamp": "time",
    "duration": "duration",
    "member": "name",
    "agent": "name",
    "scope": "name",
}
_Typed = dict[str, "_Typed"]
"""The paths of the controls that are not blank, as a tree."""


@dataclass
class Control:
    kind: Kind
    name: str
    field: Field
    text: str = ""
    unit: str = ""
    value: Any = None
    """None if it is blank or wrong."""
    problem: str | None = None
    members: list["Control"] = dataclasses.field(default_factory=list)
    """A group's fields, or a list's rows."""
    new_row: "Control | None" = None
    next_key: int = 0

    @property
    def label(self) -> str:
        return self.name.rpartition(".")[2]

    @property
    def choices(self) -> list[tuple[str, Any]]:
        """What is sent for each, and its value. JSON is sent, so that an empty text is not taken for no choice."""
        return [(jsontext.dumps(value), value) for value in self.field.enum or (True, False)]

    def walk(self) -> Iterator["Control"]:
        yield self
        for member in (*self.members, *([self.new_row] if self.new_row else [])):
            yield from member.walk()


@dataclass(frozen=True)
class Form:
    prefix: str
    controls: list[Control]
    zone: str
    """The time zone in which its times are written."""
    suggestions: dict[str, list[Listed]]
    value: JsonObject
    """What was submitted. A blank field is left out, or is None if it had an initial value."""
    problems: dict[str, str]
    """By the control's name. `value` is complete only if there are none."""


async def prepare(visit: Visit, fields: Fields, prefix: str, initial: JsonObject | None = None) -> Form:
    """A form that nobody has filled in yet. `initial` must conform to the fields, but may leave any out."""
    return await _form(visit, fields, prefix, initial or {}, None)


async def read(
    visit: Visit, fields: Fields, prefix: str, posted: Mapping[str, str], initial: JsonObject | None = None
) -> Form:
    """A submitted form, with its value and all its mistakes. Drawing it again shows what was typed."""
    return await _form(visit, fields, prefix, initial or {}, posted)


async def _form(
    visit: Visit, fields: Fields, prefix: str, initial: JsonObject, posted: Mapping[str, str] | None
) -> Form:
    builder = _Builder(prefix, posted)
    root = builder.control(record(fields), prefix, initial, builder.typed, True, 0)
    named = [control for control in root.walk() if control.kind == "name"]
    suggestions: dict[str, list[Listed]] = {}
    for kind in sorted({control.field.type for control in named}):
        documents = await operations.page(visit.services, visit.caller, _DIRECTORY[kind], None, _NAMES_SUGGESTED)
        suggestions[kind] = documents.items
        await _check_names(visit, kind, [control for control in named if control.field.type == kind and control.value])
    cleared = dict.fromkeys(name for name in fields if initial.get(name) is not None)
    problems = {control.name: control.problem for control in root.walk() if control.problem}
    return Form(prefix, root.members, str(builder.zone), suggestions, cleared | (root.value or {}), problems)


async def _check_names(visit: Visit, kind: str, controls: list[Control]) -> None:
    names = {control.value for control in controls}
    unknown = await operations.unknown_names(visit.services, visit.caller, _DIRECTORY[kind], names)
    for control in controls:
        if control.value in unknown:
            control.problem = _UNKNOWN[kind]


class _Builder:
    """One walk builds the controls and, if the form was submitted, reads them."""

    def __init__(self, prefix: str, posted: Mapping[str, str] | None) -> None:
        self._posted = posted or {}
        self._is_submitted = posted is not None
        self._room = _MOST_IN_ROWS
        self.zone = _zone(self._posted.get(f"{prefix}:zone"))
        self.typed: _Typed = {}
        for name, text in self._posted.items():
            if name.startswith(f"{prefix}.") and ":" not in name and text.strip():
                branch = self.typed
                for part in name.removeprefix(f"{prefix}.").split(".", 100):
                    branch = branch.setdefault(part, {})

    def control(self, field: Field, name: str, start: Any, typed: _Typed | None, live: bool, lists: int) -> Control:
        """`live` says that the enclosing object will be sent. One that is optional and left blank will not."""
        control = Control(_kind(field, start, lists), name, field)
        if control.kind == "group":
            self._group(control, start, typed, live, lists)
        elif control.kind == "rows":
            self._rows(control, start, typed, live, lists)
        else:
            self._single(control, start, live)
        return control

    def _group(self, group: Control, start: Any, typed: _Typed | None, live: bool, lists: int) -> None:
        is_sent = typed is not None or (live and group.field.must_be_given)
        # Filling in the defaults of an optional object would make it impossible to leave the object out.
        has_start = start is not None
        for name, member in (group.field.properties or {}).items():
            own = (start or {}).get(name)
            if own is None and has_start:
                own = {} if member.properties and member.must_be_given else member.default
            below = (typed or {}).get(name)
            group.members.append(self.control(member, f"{group.name}.{name}", own, below, is_sent, lists))
        if is_sent:
            group.value = {member.label: member.value for member in group.members if member.value is not None}

    def _rows(self, rows: Control, start: Any, typed: _Typed | None, live: bool, lists: int) -> None:
        assert rows.field.items is not None
        item, starts = rows.field.items, {str(index): one for index, one in enumerate(start or ())}
        # A row keeps its number when those before it are removed, and so is compared with its own starting value.
        keys = list(filter(_ROW_KEY.fullmatch, typed or ())) if self._is_submitted else list(starts)
        rows.next_key = max(map(int, [*keys, *starts]), default=-1) + 1
        self._room -= sum(key not in starts for key in keys) * _size(item, None, lists + 1)
        if self._room < 0:
            raise ApiError(413, "limit.request_size", "the form has too many rows; send this much over the REST API")
        for key in keys:
            below = (typed or {}).get(key)
            rows.members.append(self.control(item, f"{rows.name}.{key}", starts.get(key), below, True, lists + 1))
        rows.new_row = _Builder(rows.name, None).control(item, f"{rows.name}.*", None, None, False, lists + 1)
        if keys or (live and (rows.field.must_be_given or start is not None)):
            rows.value = [row.value for row in rows.members]

    def _single(self, control: Control, start: Any, live: bool) -> None:
        control.text, control.unit = shown = self._write(control, start)
        if not self._is_submitted:
            return
        control.text = self._posted.get(control.name, "")
        control.unit = self._posted.get(f"{control.name}:unit", control.unit)
        if start is not None and (control.text, control.unit) == shown:
            # A control cannot hold all of some values, such as a time's offset, or a text that is empty.
            control.value = start
        elif control.text.strip():
            try:
                control.value = self._read(control)
                conform(control.field, control.value)
            except ValueError as error:
                control.value, control.problem = None, str(error)
        elif live and control.field.must_be_given:
            control.problem = "is required"

    def _write(self, control: Control, value: Any) -> tuple[str, str]:
        if value is None:
            return "", "h" if control.kind == "duration" else ""
        match control.kind:
            case "duration":
                return control_text.write_duration(value)
            case "time":
                return control_text.write_time(value, self.zone), ""
            case "number":
                return exact_number(value), ""
            case "choice":
                return next((sent for sent, choice in control.choices if choice == value), ""), ""
            case "json":
                return to_json(value, indent=2 if jsontext.size(value) < 2000 else None).decode(), ""
        return value.replace("\r\n", "\n").replace("\r", "\n"), ""

    def _read(self, control: Control) -> Any:
        text = control.text.strip()
        match control.kind:
            case "duration":
                return control_text.read_duration(text, control.unit)
            case "time":
                return control_text.read_time(text, self.zone)
            case "number":
                return control_text.read_number(text, whole=control.field.type == "integer")
            case "choice" | "json":
                return control_text.read_json(text)
        return control.text if control.kind == "text" else text


def _kind(field: Field, start: Any, lists: int) -> Kind:
    if field.enum:
        return "choice"
    if field.properties:
        return "group"
    if field.items and lists < _LISTS_WITHIN_LISTS and _size(field, start, lists) <= _LARGEST_LIST:
        # A blank row counts as removed, so rows cannot hold a blank item.
        return "json" if any(map(_is_blank, start or ())) else "rows"
    return _KINDS.get(field.type, "json")


def _size(field: Field, value: Any, lists: int) -> float:
    """About how many controls a value takes, with the blank rows of its lists."""
    if field.enum:
        return 1 + len(field.enum) / 10
    if field.properties:
        return sum(_size(member, (value or {}).get(name), lists) for name, member in field.properties.items())
    if field.items and lists < _LISTS_WITHIN_LISTS:
        total = 2 * _size(field.items, None, lists + 1)
        for item in value or ():
            if (total := total + _size(field.items, item, lists + 1)) > _LARGEST_LIST:
                break
        return total
    return 1


def _is_blank(value: Any) -> bool:
    if isinstance(value, dict | list):
        return all(map(_is_blank, value.values() if isinstance(value, dict) else value))
    return value is None or (isinstance(value, str) and not value.strip())


def _zone(name: str | None) -> tzinfo:
    try:
        return ZoneInfo(name) if name else UTC
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ApiError(422, "request.invalid", f'the time zone "{str(name)[:64]}" is unknown') from None
