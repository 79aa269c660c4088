"""The types that the checker gives to the parts of an expression."""

from dataclasses import dataclass, replace

from loopplan.language.diagnostics import CompileError
from loopplan.language.fields import Field, Fields, FieldType
from loopplan.language.typing_rules import ANY, is_any, required

Path = tuple[object, ...]
"""What identifies a place in the data: a name or a variable's number, and then the fields and indexes below it."""

_FIELD_TYPES: dict[str, FieldType] = {
    "string": "string",
    "int": "integer",
    "uint": "integer",
    "double": "number",
    "bool": "boolean",
    "duration": "duration",
    "timestamp": "timestamp",
    "list": "array",
    "map": "object",
}
_DEEPEST = 4
_CEL_NAMES = {field_type: name for name, field_type in reversed(_FIELD_TYPES.items())}


@dataclass(frozen=True, slots=True)
class Type:
    name: str
    item: "Type | None" = None
    """The type of a list's items, or of a map's values."""
    fields: Fields | None = None
    """The declared properties of a map."""
    is_json: bool = False
    """The value is still as the run holds it: a `number` may be an integer, and a time or a duration is text.

    It is converted only where it is used, so that reading one item of a long list costs no more than that item.
    """
    present: frozenset[Path] = frozenset()
    """Optional fields that a `filter` has shown to be there."""

    def __str__(self) -> str:
        return f"list({self.item})" if self.name == "list" else self.name

    @property
    def is_number(self) -> bool:
        return self.name in ("int", "uint", "double")

    @property
    def depth(self) -> int:
        return self.item.depth + 1 if self.item else 0

    def converted(self) -> "Type":
        return replace(self, is_json=False, item=self.item and self.item.converted()) if self.is_json else self

    def as_field(self) -> Field:
        if self.name in ("bytes", "type"):
            raise CompileError("expr.invalid", f"the result is of type {self.name}, which JSON cannot hold")
        if self.name == "list" and self.item:
            return required("array", items=self.item.as_field())
        return required(_FIELD_TYPES[self.name]) if self.name in _FIELD_TYPES else ANY


DYN, BOOL, INT, DOUBLE = Type("dyn"), Type("bool"), Type("int"), Type("double")


def of_field(field: Field, is_json: bool = True) -> Type:
    if is_any(field):
        return DYN
    if field.type == "array":
        return Type("list", of_field(field.items or ANY, is_json), is_json=is_json)
    return Type(_CEL_NAMES.get(field.type, "string"), fields=field.properties, is_json=is_json)


def container(name: str, item: Type) -> Type:
    """A list or a map that an expression builds. A deep type is cut off, or chained macros would multiply its size."""
    return Type(name, item if item.depth < _DEEPEST else DYN)


def comparable(left: Type, right: Type) -> bool:
    """Whether a value of one type could ever equal one of the other."""
    if "dyn" in (left.name, right.name) or (left.is_number and right.is_number):
        return True
    return left.name == right.name and (left.name != "list" or comparable(left.item or DYN, right.item or DYN))


def common(types: list[Type]) -> Type:
    """The most that is known of a value that has one of these types."""
    if not types or any(other.name != types[0].name for other in types):
        return DYN
    first = types[0]
    items = [other.item or DYN for other in types]
    return Type(
        first.name,
        common(items) if first.item else None,
        first.fields if all(other.fields is first.fields for other in types) else None,
        present=frozenset.intersection(*(other.present for other in types)),
    )
