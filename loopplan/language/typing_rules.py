"""What the compiler knows of a value before a run: where a path leads, and what may be bound to what."""

from collections.abc import Collection
from typing import Any, cast

from loopplan.language.diagnostics import CompileError, suggest
from loopplan.language.fields import DIRECTORY_TYPES, TEXT_TYPES, Field, Fields, FieldType, type_name


def required(kind: FieldType, **more: Any) -> Field:
    return Field.model_construct(type=kind, required=True, **more)


def record(properties: Fields | None) -> Field:
    """An object that is always there. With no properties, it is any object."""
    return required("object", properties=properties)


def optional(field: Field) -> Field:
    return field.model_copy(update={"required": False, "default": None})


ANY = required("any")
"""A value that only a run can know, such as one inside an object without `properties`. It is checked on arrival."""
STRING = required("string")
INTEGER = required("integer")
BOOLEAN = required("boolean")


def is_any(field: Field) -> bool:
    return field.type == "any"


def resolve(scope: Fields, path: list[str], known: Collection[tuple[object, ...]] = ()) -> Field:
    """What is at a path. It is optional if anything on the way is, and is not `known` to be there."""
    field, there = record(scope), True
    for depth, name in enumerate(path):
        so_far = ".".join(path[:depth])
        if is_any(field) or (field.type == "object" and field.properties is None):
            field = ANY
        elif field.properties is None:
            raise CompileError("ref.unknown", f'"{so_far}" is of type {field.type}, so it has no "{name}"')
        elif name in field.properties:
            field = field.properties[name]
        else:
            message = f'"{so_far}" has no "{name}"' if so_far else f'no path starts with "{name}" here'
            raise CompileError("ref.unknown", message, suggest(name, field.properties, "names"))
        there = there and (field.always_there or tuple(path[: depth + 1]) in known)
    if there:
        return field if field.always_there else field.model_copy(update={"required": True})
    return optional(field)


def literal_type(value: Any) -> Field:
    if isinstance(value, list):
        kinds = {type_name(item) for item in value}
        return required("array", items=literal_type(value[0]) if len(kinds) == 1 and "array" not in kinds else None)
    return optional(ANY) if value is None else required(cast(FieldType, type_name(value)))


def misfit(found: Field, wanted: Field) -> str | None:
    """Why a value of one type might not be one of another."""
    if is_any(found) or is_any(wanted):
        return None
    if not _same_kind(found.type, wanted.type):
        return f"expected {wanted.type}, got {found.type}"
    if wanted.enum and found.enum and (extra := [choice for choice in found.enum if choice not in wanted.enum]):
        return f"it may be {extra[0]!r}, which is not in the enum"
    if found.items and wanted.items and (reason := misfit(found.items, wanted.items)):
        return f"in its items: {reason}"
    if found.properties is None or wanted.properties is None:
        return None
    for name, field in found.properties.items():
        if name not in wanted.properties:
            return f'it has "{name}", which is not declared here'
        if reason := misfit(field, wanted.properties[name]):
            return f'in "{name}": {reason}'
    for name, field in wanted.properties.items():
        if field.must_be_given and not (name in found.properties and found.properties[name].always_there):
            return f'it may lack the required "{name}"'
    return None


def _same_kind(found: FieldType, wanted: FieldType) -> bool:
    return (
        found == wanted
        or (found, wanted) == ("integer", "number")
        or (wanted == "string" and found in TEXT_TYPES)
        # A name is resolved at the node that uses it, so any string may be one. A member is still no scope.
        or (found == "string" and wanted in DIRECTORY_TYPES)
    )


def common_fields(alternatives: list[Fields]) -> Fields:
    """The fields of an object that has one of these shapes."""
    common: Fields = {}
    for name in dict.fromkeys(name for fields in alternatives for name in fields):
        found = [fields[name] for fields in alternatives if name in fields]
        is_sure = len(found) == len(alternatives) and all(field.always_there for field in found)
        first, *others = (field.model_copy(update={"required": is_sure, "default": None}) for field in found)
        kinds = {field.type for field in found}
        if any(other != first for other in others):
            kind = first.type if len(kinds) == 1 else "number" if kinds == {"integer", "number"} else "any"
            first = Field(type="string" if len(kinds) > 1 and kinds <= set(TEXT_TYPES) else kind, required=is_sure)
        common[name] = first
    return common
