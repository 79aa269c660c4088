"""A plan's input as a form, and the form as an input. Whether the input fits the plan is for the start to say."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from loopplan.base import jsontext
from loopplan.base.errors import ApiError
from loopplan.base.shapes import JsonObject
from loopplan.language.fields import TEXT_TYPES, Field, Fields

_CODE = "run.input_invalid"


@dataclass(frozen=True)
class Control:
    label: str
    path: str
    field: Field
    needed: bool
    """Never within an object that may be left out."""
    members: list["Control"]

    @property
    def name(self) -> str:
        return f"input.{self.path}"

    @property
    def choices(self) -> list[tuple[str, Any]]:
        """What is sent for each, and its value. JSON is sent, so that an empty text is not taken for no choice."""
        values = self.field.enum or ([True, False] if self.field.type == "boolean" else [])
        return [(jsontext.dumps(value), value) for value in values]

    @property
    def takes_json(self) -> bool:
        return bool(self.choices) or self.field.type not in TEXT_TYPES


def controls(fields: Fields, prefix: str = "", needed: bool = True) -> list[Control]:
    made = []
    for name, field in fields.items():
        path, must = prefix + name, needed and field.must_be_given
        members = controls(field.properties, f"{path}.", must) if field.properties and not field.enum else []
        made.append(Control(name, path, field, must, members))
    return made


def _leaves(among: list[Control]) -> Iterator[Control]:
    for control in among:
        yield from _leaves(control.members) if control.members else [control]


def types_in(among: list[Control]) -> set[str]:
    return {control.field.type for control in _leaves(among)}


def read(among: list[Control], form: Mapping[str, str]) -> JsonObject:
    """What was left blank is left out, so that defaults apply."""
    values: JsonObject = {}
    for control in among:
        if control.members:
            if (nested := read(control.members, form)) or control.needed:
                values[control.label] = nested
        elif (text := form.get(control.name, "")).strip():
            values[control.label] = _value(control, text)
    return values


def _value(control: Control, text: str) -> Any:
    if not control.takes_json:
        return text if control.field.type == "string" else text.strip()
    try:
        return jsontext.parse(text)
    except ValueError as error:
        message = "expected a number" if control.field.type in ("integer", "number") else f"expected JSON: {error}"
        raise ApiError(422, _CODE, f"{control.path}: {message}", [{"path": control.path, "message": message}]) from None


def problems_in(refusal: ApiError, among: list[Control]) -> dict[str, str]:
    """The first problem with each control's value, by the control's path."""
    found: dict[str, str] = {}
    for problem in refusal.details if refusal.code == _CODE else ():
        for control in _leaves(among):
            if problem["path"] == control.path:
                found.setdefault(control.path, problem["message"])
            elif problem["path"].startswith((f"{control.path}.", f"{control.path}[")):
                found.setdefault(control.path, f"{problem['path']}: {problem['message']}")
    return found
