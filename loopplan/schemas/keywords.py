"""The keywords that replace jsonschema's, because those are inexact, can take very long, or quote patterns."""

import math
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from functools import cache, partial
from itertools import islice
from typing import Any

from jsonschema import Draft3Validator, ValidationError

from loopplan.schemas.budget import STEPS, StepBudget, Unusable
from loopplan.schemas.formats import FORMATS
from loopplan.schemas.patterns import Unsupported
from loopplan.schemas.validator import REFERENCES, Errors, Keyword, Validator

_LONGEST_QUOTE = 80
_MOST_LISTED = 10


def _shown(value: Any) -> str:
    if isinstance(value, dict | list):
        return "an object" if isinstance(value, dict) else "a list"
    return repr(value[:_LONGEST_QUOTE] + "…" if isinstance(value, str) and len(value) > _LONGEST_QUOTE else value)


def _listed(values: list[Any]) -> str:
    more = f" and {len(values) - _MOST_LISTED:,} more" if len(values) > _MOST_LISTED else ""
    return ", ".join(map(_shown, values[:_MOST_LISTED])) + more


def _key(value: Any, budget: StepBudget) -> object:
    """A hashable form in which JSON's equal values are equal: 1 and 1.0 are, but 1 and true are not."""
    budget.spend(1 + len(value) / 1000 if isinstance(value, str) else 1)
    if isinstance(value, str | bool) or value is None:
        return value
    if isinstance(value, dict):
        return frozenset([(name, _key(item, budget)) for name, item in value.items()])
    if isinstance(value, list):
        return tuple([_key(item, budget) for item in value])
    # Numbers become bytes, whose hashes cannot be made to collide.
    if isinstance(value, float) and not value.is_integer():
        return value.hex().encode()
    digits = b"%x" % int(value)
    if len(digits) > 16:
        budget.spend(len(digits) / 100)
    return digits


def _false(validator: Validator, _: None, instance: Any, schema: Any) -> Errors:
    yield ValidationError(f"{_shown(instance)} is not allowed here")


def _type(validator: Validator, types: str | list[str], instance: Any, schema: Any) -> Errors | None:
    names = [types] if isinstance(types, str) else types
    for name in names:
        if validator.is_type(instance, name):
            return None
    return iter([ValidationError(f"{_shown(instance)} is not of type {_listed(names)}")])


def _enum(validator: Validator, members: list[Any], instance: Any, schema: Any) -> Errors:
    enums = validator.check.enums
    if id(members) not in enums:
        unlimited = StepBudget(math.inf)
        enums[id(members)] = frozenset(_key(member, unlimited) for member in members)
    if _key(instance, validator.budget) not in enums[id(members)]:
        yield ValidationError(f"{_shown(instance)} is not one of {_listed(members)}")


def _const(validator: Validator, constant: Any, instance: Any, schema: Any) -> Errors:
    if _key(instance, validator.budget) != _key(constant, validator.budget):
        yield ValidationError(f"{constant!r} was expected")


def _unique_items(validator: Validator, unique: bool, instance: Any, schema: Any) -> Errors:
    first_at: dict[object, int] = {}
    for index, item in enumerate(instance if unique and isinstance(instance, list) else ()):
        if (first := first_at.setdefault(_key(item, validator.budget), index)) != index:
            yield ValidationError(f"the items at {first} and {index} are the same, and each must be unique")
            return


def _multiple_of(validator: Validator, unit: float, instance: Any, schema: Any) -> Errors:
    if validator.is_type(instance, "number"):
        # The numbers as they were written in decimal. As binary fractions, 19.99 is no multiple of 0.01.
        (top, bottom), (unit_top, unit_bottom) = (Decimal(repr(n)).as_integer_ratio() for n in (instance, unit))
        validator.budget.spend(4 + (top * bottom * unit_top * unit_bottom).bit_length() / 10)
        if top * unit_bottom % (bottom * unit_top):
            yield ValidationError(f"{instance!r} is not a multiple of {unit!r}")


def _pattern(validator: Validator, source: str, instance: Any, schema: Any) -> Errors:
    if isinstance(instance, str) and not validator.check.pattern(source).matches(instance, validator.budget):
        # A pattern means nothing to the person who gave the value. Its author's description or example may.
        hint = ""
        if isinstance(description := schema.get("description"), str):
            hint = f" ({description[: 2 * _LONGEST_QUOTE]})"
        elif isinstance(examples := schema.get("examples"), list) and examples:
            hint = f", such as {_shown(examples[0])}"
        yield ValidationError(f"{_shown(instance)} does not have the required form{hint}")


def _format(validator: Validator, name: str, instance: Any, schema: Any) -> Errors:
    if not (isinstance(instance, str) and validator.check.formats):
        return
    if name in FORMATS:
        validator.budget.spend(6 + min(len(instance), 250) / 5 + len(instance) / 10)
        conforms, expected = FORMATS[name]
        if not conforms(instance):
            yield ValidationError(f"{_shown(instance)} is not {expected}")
    elif name == "regex":
        try:
            validator.check.pattern(instance)
        except Unusable as error:
            # RE2 may have worked for a long time before it gave up.
            validator.budget.spend(STEPS / 5 if "too large" in str(error) else 0)
            if not isinstance(error, Unsupported):
                yield ValidationError("the text is not a regular expression")


def _matching(validator: Validator, source: str, names: Iterable[str]) -> Iterator[str]:
    validator.budget.spend(1)
    pattern = validator.check.pattern(source)
    return (name for name in names if pattern.matches(name, validator.budget))


def _pattern_properties(validator: Validator, subschemas: dict[str, Any], instance: Any, schema: Any) -> Errors:
    for source, subschema in subschemas.items() if isinstance(instance, dict) else ():
        for name in _matching(validator, source, instance):
            yield from validator.descend(instance[name], subschema, name)


def _declared(validator: Validator, instance: dict[str, Any], schema: Any) -> set[Any]:
    """The properties that `properties` or `patternProperties` covers."""
    validator.budget.spend(len(instance) / 10)
    properties = schema.get("properties", ())
    names = {name for name in instance if name in properties}
    return names.union(*(_matching(validator, source, instance) for source in schema.get("patternProperties", ())))


def _apply_to_the_rest(validator: Validator, subschema: Any, instance: Any, covered: set[Any]) -> Errors:
    validator.budget.spend(len(instance) / 10)
    is_object = isinstance(instance, dict)
    rest = [place for place in (instance if is_object else range(len(instance))) if place not in covered]
    if subschema is not False:
        for place in rest:
            yield from validator.descend(instance[place], subschema, place)
    elif rest:
        yield ValidationError(f"these {'properties' if is_object else 'items'} are not allowed: {_listed(rest)}")


def _additional_properties(validator: Validator, subschema: Any, instance: Any, schema: Any) -> Errors | None:
    if not isinstance(instance, dict):
        return None
    return _apply_to_the_rest(validator, subschema, instance, _declared(validator, instance, schema))


def _unevaluated(kind: type, validator: Validator, subschema: Any, instance: Any, schema: Any) -> Errors | None:
    if not isinstance(instance, kind):
        return None
    return _apply_to_the_rest(validator, subschema, instance, _evaluated(validator, instance, schema, nested=False))


def _evaluated(validator: Validator, instance: Any, schema: Any, *, nested: bool = True) -> set[Any]:
    """The names or indexes that a schema's keywords cover, with those of the subschemas that the value satisfies."""
    validator.budget.spend(4 + len(instance) / 10)
    if isinstance(schema, bool):
        return set()
    if isinstance(instance, dict):
        if "additionalProperties" in schema or (nested and "unevaluatedProperties" in schema):
            return set(instance)
        covered = _declared(validator, instance, schema)
    else:
        items = schema.get("items", [])
        if not isinstance(items, list) or (items and "additionalItems" in schema):
            return set(range(len(instance)))
        if nested and "unevaluatedItems" in schema:
            return set(range(len(instance)))
        covered = set(range(min(len(instance), len(items or schema.get("prefixItems", ())))))
        if "contains" in schema:
            contains = validator.evolve(schema["contains"])
            covered.update(index for index, item in enumerate(instance) if contains.is_valid(item))
    for inner in _applied_in_place(validator, instance, schema):
        covered |= _evaluated(inner, instance, inner.schema)
    return covered


def _applied_in_place(validator: Validator, instance: Any, schema: Any) -> Iterator[Validator]:
    known = validator.check.keywords_of(validator.dialect)
    yield from (validator.follow(name, schema[name]) for name in REFERENCES if name in schema and name in known)
    yield from map(validator.evolve, schema.get("allOf", ()))
    choices = map(validator.evolve, [*schema.get("anyOf", ()), *schema.get("oneOf", ())])
    yield from (choice for choice in choices if choice.is_valid(instance))
    if "if" in schema:
        taken = ("if", "then") if validator.evolve(schema["if"]).is_valid(instance) else ("else",)
        yield from (validator.evolve(schema[name]) for name in taken if name in schema)
    if isinstance(instance, dict) and (dependent := schema.get("dependentSchemas")):
        yield from (validator.evolve(dependent[name]) for name in instance if name in dependent)


def _choice(only_one: bool, validator: Validator, choices: list[Any], instance: Any, schema: Any) -> Errors:
    fitting = (choice for choice in choices if next(validator.descend(instance, choice), None) is None)
    count = len(list(islice(fitting, 2 if only_one else 1)))
    if count != 1:
        yield ValidationError(f"{_shown(instance)} fits {'more than one' if count else 'none'} of the allowed forms")


def _not(validator: Validator, subschema: Any, instance: Any, schema: Any) -> Errors:
    if next(validator.descend(instance, subschema), None) is None:
        yield ValidationError(f"{_shown(instance)} has a form that is not allowed")


def _reference(keyword: str, validator: Validator, reference: str, instance: Any, schema: Any) -> Errors:
    return validator.follow(keyword, reference).errors(instance)


def _draft3_type(allowed: bool, validator: Validator, types: Any, instance: Any, schema: Any) -> Errors:
    """In draft 3, `type` and `disallow` list names of types and schemas alike."""
    fits = (
        validator.is_type(instance, one) if isinstance(one, str) else validator.evolve(one).is_valid(instance)
        for one in (types if isinstance(types, list) else [types])
    )
    if any(fits) != allowed:
        yield ValidationError(f"{_shown(instance)} is not of an allowed type")


_REPLACED: dict[str, Keyword] = {
    "additionalProperties": _additional_properties,
    "anyOf": partial(_choice, False),
    "const": _const,
    "disallow": partial(_draft3_type, False),
    "divisibleBy": _multiple_of,
    "enum": _enum,
    "format": _format,
    "multipleOf": _multiple_of,
    "not": _not,
    "oneOf": partial(_choice, True),
    "pattern": _pattern,
    "patternProperties": _pattern_properties,
    "type": _type,
    "unevaluatedItems": partial(_unevaluated, list),
    "unevaluatedProperties": partial(_unevaluated, dict),
    "uniqueItems": _unique_items,
    **{keyword: partial(_reference, keyword) for keyword in REFERENCES},
}


@cache
def keywords_of(dialect: Any) -> Mapping[Any, Keyword]:
    """The function of each keyword in a dialect. The key False stands for the schema `false`."""
    keywords = {name: _REPLACED.get(name, stock) for name, stock in dialect.VALIDATORS.items()} | {False: _false}
    return keywords | ({"type": partial(_draft3_type, True)} if dialect is Draft3Validator else {})
