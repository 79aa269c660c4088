"""Fields: how a plan declares data, and how a value is held to a declaration."""

import difflib
from collections.abc import Collection
from typing import Annotated, Any, Literal, TypeVar, get_args

from pydantic import Field as Constraint
from pydantic import GetJsonSchemaHandler, StringConstraints, ValidationInfo, field_validator, model_validator

from loopplan.base import jsontext, limits
from loopplan.base.shapes import FIELD_NAME_PATTERN, ID_PATTERN, JsonObject, Model, StrictModel
from loopplan.language.diagnostics import suggest
from loopplan.language.evaluation import Meter, TooCostly
from loopplan.language.times import parse_date, parse_duration, parse_timestamp

T = TypeVar("T")

Id = Annotated[str, StringConstraints(pattern=ID_PATTERN, max_length=64)]
FieldName = Annotated[str, StringConstraints(pattern=FIELD_NAME_PATTERN, max_length=128)]

FieldType = Literal[
    "string", "integer", "number", "boolean", "object", "array", "any",
    "date", "duration", "timestamp", "member", "agent", "scope",
]  # fmt: skip
DIRECTORY_TYPES = ("member", "agent", "scope")
TEXT_TYPES = ("string", "date", "duration", "timestamp", *DIRECTORY_TYPES)
_MOST_PROBLEMS = 50
_ITEM_COST = 3
_SURE_TYPES: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(("string", *DIRECTORY_TYPES), (str,)),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "object": (dict,),
    "array": (list,),
}
"""The Python types that conform to a type of field with no further look."""


def _in_long_form(written: Any) -> Any:
    """`string` is a required field, `string?` an optional one, and `[string]` a list."""
    if isinstance(written, list):
        if len(written) != 1:
            raise ValueError("a list is declared by the one type of its items, as in [string]")
        return {"type": "array", "required": True, "items": written[0]}
    if isinstance(written, dict) and "type" not in written:
        others = [key for key in written if key not in Field.model_fields]
        if others and not difflib.get_close_matches("type", others[:20], cutoff=0.7):
            example = f"{{type: object, required: true, properties: {{{others[0][:64]}: …}}}}"
            raise ValueError(f"a mapping is the long form of a field, so an object with fields is written {example}")
    if not isinstance(written, str):
        return written
    name = written.removesuffix("?")
    if name[:1] + name[-1:] == "[]":
        return {"type": "array", "required": name == written, "items": name[1:-1].strip()}
    if name not in get_args(FieldType):
        raise ValueError(f'"{name[:64]}" is not a type ({suggest(name, get_args(FieldType), "types")})')
    return {"type": name, "required": name == written}


class Field(StrictModel):
    type: FieldType
    required: bool = False
    description: str | None = None
    items: "Field | None" = None
    properties: "dict[FieldName, Field] | None" = None
    enum: Annotated[list[Any], Constraint(min_length=1)] | None = None
    default: Any = None

    @model_validator(mode="before")
    @classmethod
    def _may_be_short(cls, written: Any) -> Any:
        return _in_long_form(written)

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: Any, handler: GetJsonSchemaHandler) -> JsonObject:
        described = handler(schema)
        if handler.mode == "validation" and "anyOf" not in (long_form := handler.resolve_ref_schema(described)):
            names = [name + mark for name in get_args(FieldType) for mark in ("", "?")]
            short = [{"enum": names}, {"type": "string", "pattern": r"^\[.+\]\??$"}]
            forms = [*short, {"type": "array", "minItems": 1, "maxItems": 1}, dict(long_form)]
            long_form.clear()
            long_form["anyOf"] = forms
        return described

    @property
    def always_there(self) -> bool:
        return self.required or self.default is not None

    @property
    def must_be_given(self) -> bool:
        return self.required and self.default is None

    @field_validator("items", "properties")
    @classmethod
    def _belongs_to_the_type(cls, value: Any, info: ValidationInfo) -> Any:
        owner = "array" if info.field_name == "items" else "object"
        if value is not None and info.data.get("type", owner) != owner:
            raise ValueError(f"only a field of type {owner} has {info.field_name}")
        return value

    @field_validator("enum", "default")
    @classmethod
    def _fits_the_field(cls, value: Any, info: ValidationInfo) -> Any:
        if value is None or "type" not in info.data:
            return value
        so_far = cls.model_construct(**info.data)
        return [conform(so_far, choice) for choice in value] if info.field_name == "enum" else conform(so_far, value)


Fields = dict[FieldName, Field]


class FieldProblem(Model):
    path: str
    message: str


class Nonconforming(ValueError):
    def __init__(self, problems: list[FieldProblem]) -> None:
        super().__init__("; ".join(f"{p.path}: {p.message}" if p.path else p.message for p in problems[:5]))
        self.problems = problems


def conform(field: Field, value: Any, path: str = "", meter: Meter | None = None) -> Any:
    """The value with its defaults filled in and 3.0 read as 3 where an integer is due, or Nonconforming."""
    walk = _Walk(meter)
    return walk.finish(walk.value(field, value, path))


def conform_fields(
    fields: Fields, value: Any, *, meter: Meter | None = None, sound: Collection[str] = ()
) -> JsonObject:
    """The fields named in `sound` are known to conform already."""
    walk = _Walk(meter)
    return walk.finish(walk.object(fields, value, "", sound))


class _Walk:
    """Its work grows with the value and not with the declaration, and is charged to a meter."""

    def __init__(self, meter: Meter | None) -> None:
        self._meter = meter or Meter()
        self._problems: list[FieldProblem] = []
        self._filled_in = 0
        self._choices: dict[int, set[Any]] = {}
        self._layouts: dict[int, tuple[dict[str, int], set[str]]] = {}
        self._default_sizes: dict[int, int] = {}

    def finish(self, result: T) -> T:
        if self._problems:
            raise Nonconforming(self._problems)
        return result

    def value(self, field: Field, value: Any, path: str) -> Any:
        if field.properties is not None:
            value = self.object(field.properties, value, path)
        elif field.items is not None and isinstance(value, list):
            value = self._list(field.items, value, path)
        elif field.type != "any" and type(value) not in _SURE_TYPES.get(field.type, ()):
            self._charge(_ITEM_COST, path)
            try:
                value = _plain(field.type, value)
            except ValueError as error:
                self._note(path, str(error))
                return value
        if field.enum is not None and not self._is_among(field.enum, value, path):
            self._note(path, f"expected one of {jsontext.dumps(field.enum[:20])[:200]}")
        return value

    def _list(self, item: Field, values: list[Any], path: str) -> list[Any]:
        self._charge(len(values) // 2, path)
        is_plain = item.enum is None and item.properties is None and item.items is None
        if is_plain and set(map(type, values)).issubset(_SURE_TYPES.get(item.type, ())):
            return values
        self._charge(_ITEM_COST * len(values), path)
        return [self.value(item, value, f"{path}[{index}]") for index, value in enumerate(values)]

    def _is_among(self, choices: list[Any], value: Any, path: str) -> bool:
        if isinstance(value, list | dict):
            self._charge(len(choices) * (1 + jsontext.size(value) // 64), path)
            return value in choices
        if id(choices) not in self._choices:
            self._charge(len(choices), path)
            self._choices[id(choices)] = {choice for choice in choices if not isinstance(choice, list | dict)}
        return value in self._choices[id(choices)]

    def object(self, fields: Fields, value: Any, path: str, sound: Collection[str] = ()) -> JsonObject:
        if not isinstance(value, dict):
            self._note(path, f"expected object, got {type_name(value)}")
            return {}
        prefix = f"{path}." if path else ""
        names = self._worth_a_look(fields, value) if len(fields) > 2 * len(value) + 8 else fields
        self._charge(_ITEM_COST * len(names), path)
        result = {}
        for name in names:
            field = fields[name]
            # Many clients write null for what they do not have, so it counts as left out.
            if (given := value.get(name)) is not None:
                result[name] = given if name in sound else self.value(field, given, prefix + name)
            elif field.default is not None:
                result[name] = field.default
                if id(field) not in self._default_sizes:
                    self._default_sizes[id(field)] = jsontext.size(field.default)
                self._filled_in += len(name) + self._default_sizes[id(field)]
            elif field.required:
                self._note(prefix + name, "is required")
        # A small array of empty objects could otherwise grow without bound.
        if self._filled_in > limits.RUN_BYTES:
            raise Nonconforming([FieldProblem(path=path, message="the defaults come to more than the limit of 8 MiB")])
        for name in value:
            if name not in fields:
                self._note(prefix + name[:128], "is not a declared field")
        return result

    def _worth_a_look(self, fields: Fields, value: JsonObject) -> list[str]:
        """Of many fields, those that are given or always there, in the order of their declaration."""
        if id(fields) not in self._layouts:
            always = {name for name, field in fields.items() if field.always_there}
            self._layouts[id(fields)] = {name: place for place, name in enumerate(fields)}, always
        places, always = self._layouts[id(fields)]
        return sorted(always.union(name for name in value if name in places), key=places.__getitem__)

    def _charge(self, operations: int, path: str) -> None:
        try:
            self._meter.charge(operations)
        except TooCostly as error:
            raise Nonconforming([FieldProblem(path=path, message=str(error))]) from None

    def _note(self, path: str, message: str) -> None:
        self._problems.append(FieldProblem(path=path, message=message))
        if len(self._problems) == _MOST_PROBLEMS:
            raise Nonconforming(self._problems)


def _plain(wanted: FieldType, value: Any) -> Any:
    found = type_name(value)
    if wanted == "integer" and found == "number" and value.is_integer():
        return int(value)
    if found != ("string" if wanted in TEXT_TYPES else wanted) and (wanted, found) != ("number", "integer"):
        quotable = wanted in TEXT_TYPES and found in ("integer", "number", "boolean")
        raise ValueError(f"expected {wanted}, got {found}" + ("; put it in quotes" if quotable else ""))
    if wanted == "duration":
        parse_duration(value)
    elif wanted == "date":
        parse_date(value)
    elif wanted == "timestamp":
        parse_timestamp(value)
    return value


_TYPE_NAMES = {str: "string", bool: "boolean", int: "integer", float: "number", dict: "object", list: "array"}


def type_name(value: Any) -> str:
    return _TYPE_NAMES.get(type(value), "null")


def json_schema(fields: Fields) -> JsonObject:
    """The JSON Schema of an object with these fields."""
    return {
        "type": "object",
        "properties": {name: _field_schema(field) for name, field in fields.items()},
        "required": [name for name, field in fields.items() if field.must_be_given],
        "additionalProperties": False,
    }


def _field_schema(field: Field) -> JsonObject:
    own = field.model_dump(include={"description", "enum", "default"}, exclude_none=True)
    if field.properties is not None:
        return json_schema(field.properties) | own
    if field.items is not None:
        own["items"] = _field_schema(field.items)
    if text_format := {"date": "date", "duration": "duration", "timestamp": "date-time"}.get(field.type):
        own["format"] = text_format
    if field.type == "any":
        return own
    return {"type": "string" if field.type in TEXT_TYPES else field.type} | own
