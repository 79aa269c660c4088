"""Fields: how a plan declares data, and how a value is held to a declaration."""

from typing import Annotated, Any, Literal, TypeVar

from pydantic import Field as Constraint
from pydantic import StringConstraints, ValidationInfo, field_validator

from loopplan import jsontext, limits
from loopplan.language.times import parse_duration, parse_timestamp
from loopplan.shapes import JsonObject, Model, Written

T = TypeVar("T")

ID_PATTERN = r"^[A-Za-z_][A-Za-z0-9_-]*$"
Id = Annotated[str, StringConstraints(pattern=ID_PATTERN, max_length=64)]
FieldName = Annotated[str, StringConstraints(pattern=r"^\w[\w-]*$", max_length=128)]

FieldType = Literal[
    "string", "integer", "number", "boolean", "object", "array", "duration", "timestamp", "member", "agent", "scope"
]
DIRECTORY_TYPES = ("member", "agent", "scope")
TEXT_TYPES = ("string", "duration", "timestamp", *DIRECTORY_TYPES)
_MOST_PROBLEMS = 50


class Field(Written):
    type: FieldType
    required: bool = False
    description: str | None = None
    items: "Field | None" = None
    properties: "dict[FieldName, Field] | None" = None
    enum: Annotated[list[Any], Constraint(min_length=1)] | None = None
    default: Any = None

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


def conform(field: Field, value: Any, path: str = "") -> Any:
    """The value with its defaults filled in and 3.0 read as 3 where an integer is due, or Nonconforming."""
    walk = _Walk()
    return walk.finish(walk.value(field, value, path))


def conform_fields(fields: Fields, value: Any, path: str = "") -> JsonObject:
    walk = _Walk()
    return walk.finish(walk.object(fields, value, path))


class _Walk:
    def __init__(self) -> None:
        self._problems: list[FieldProblem] = []
        self._filled_in = 0

    def finish(self, result: T) -> T:
        if self._problems:
            raise Nonconforming(self._problems)
        return result

    def value(self, field: Field, value: Any, path: str) -> Any:
        if field.properties is not None:
            value = self.object(field.properties, value, path)
        elif field.items is not None and isinstance(value, list):
            value = [self.value(field.items, item, f"{path}[{index}]") for index, item in enumerate(value)]
        else:
            try:
                value = _plain(field.type, value)
            except ValueError as error:
                self._note(path, str(error))
                return value
        if field.enum is not None and value not in field.enum:
            self._note(path, f"expected one of {jsontext.dumps(field.enum[:20])[:200]}")
        return value

    def object(self, fields: Fields, value: Any, path: str) -> JsonObject:
        if not isinstance(value, dict):
            self._note(path, f"expected object, got {type_name(value)}")
            return {}
        prefix = f"{path}." if path else ""
        result = {}
        for name, field in fields.items():
            # Many clients write null for what they do not have, so it counts as left out.
            if (given := value.get(name)) is not None:
                result[name] = self.value(field, given, prefix + name)
            elif field.default is not None:
                result[name] = field.default
                self._filled_in += len(name) + jsontext.size(field.default)
            elif field.required:
                self._note(prefix + name, "is required")
        # A small array of empty objects could otherwise grow without bound.
        if self._filled_in > limits.RUN_BYTES:
            raise Nonconforming([FieldProblem(path=path, message="the defaults come to more than the limit of 8 MiB")])
        for name in value:
            if name not in fields:
                self._note(prefix + name[:128], "is not a declared field")
        return result

    def _note(self, path: str, message: str) -> None:
        self._problems.append(FieldProblem(path=path, message=message))
        if len(self._problems) == _MOST_PROBLEMS:
            raise Nonconforming(self._problems)


def _plain(wanted: FieldType, value: Any) -> Any:
    found = type_name(value)
    if wanted == "integer" and found == "number" and value.is_integer():
        return int(value)
    if found != ("string" if wanted in TEXT_TYPES else wanted) and (wanted, found) != ("number", "integer"):
        raise ValueError(f"expected {wanted}, got {found}")
    if wanted == "duration":
        parse_duration(value)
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
    if text_format := {"duration": "duration", "timestamp": "date-time"}.get(field.type):
        own["format"] = text_format
    return {"type": "string" if field.type in TEXT_TYPES else field.type} | own
