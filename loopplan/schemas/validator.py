"""Applies a schema to a value, within a budget.

jsonschema supplies the dialects and their keywords. This class stands in for its validator, which the keyword functions
call back to apply subschemas. jsonschema's own cannot be given a budget, builds a new validator for every value, and
goes back to its stock keywords, and so to backtracking patterns, in any subschema that has a `$schema`.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from jsonschema import ValidationError
from jsonschema.validators import validator_for
from referencing.jsonschema import lookup_recursive_ref, specification_with

from loopplan.schemas.budget import StepBudget
from loopplan.schemas.patterns import Pattern, compile_pattern

Errors = Iterator[ValidationError]
Keyword = Callable[["Validator", Any, Any, Any], Errors | None]
REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")


class Rules(NamedTuple):
    """The keywords of one subschema that apply in its dialect, and the cost of going through them once."""

    keywords: list[tuple[Keyword, Any]]
    steps: float


@dataclass
class Check:
    """What all the validators of one check share."""

    keywords_of: Callable[[Any], Mapping[Any, Keyword]]
    enums: dict[int, frozenset[object]]
    """The members of each `enum`, by the identity of its list. They are kept with the schema between checks."""
    formats: bool = True
    budget: StepBudget = field(default_factory=StepBudget)
    rules: dict[tuple[Any, int], Rules] = field(default_factory=dict)
    _patterns: dict[str, Pattern] = field(default_factory=dict)

    def pattern(self, source: str) -> Pattern:
        if source not in self._patterns:
            self._patterns[source] = compile_pattern(source, self.budget)
        return self._patterns[source]


def specification_of(dialect: Any) -> Any:
    return specification_with(dialect.ID_OF(dialect.META_SCHEMA))


class Validator:
    """A place in a schema: its dialect, and the base that its references are resolved against."""

    def __init__(self, check: Check, dialect: Any, resolver: Any, schema: Any, depth: int = 0) -> None:
        self.check, self.budget = check, check.budget
        self.dialect = validator_for(schema, default=dialect) if isinstance(schema, dict) else dialect
        self.schema = schema
        self.is_type: Callable[[Any, str], bool] = self.dialect.TYPE_CHECKER.is_type
        self._resolver, self._depth = resolver, depth
        self._reached: dict[object, Validator] = {}

    def evolve(self, schema: Any) -> "Validator":
        """The validator of a subschema."""
        if id(schema) not in self._reached:
            self.budget.spend(10)
            resolver = self._resolver
            if isinstance(schema, dict) and ("$id" in schema or "id" in schema):
                self.budget.spend(100)
                resolver = resolver.in_subresource(specification_of(self.dialect).create_resource(schema))
            self._reached[id(schema)] = Validator(self.check, self.dialect, resolver, schema, self._depth)
        return self._reached[id(schema)]

    def follow(self, keyword: str, reference: str) -> "Validator":
        """The validator of the schema that a reference leads to."""
        if (keyword, reference) not in self._reached:
            # A dynamic reference is looked for in every resource on the way here.
            self.budget.spend(40 + 2 * len(reference) + (0 if keyword == "$ref" else 10 * self._depth))
            recursive = keyword == "$recursiveRef"
            found = lookup_recursive_ref(self._resolver) if recursive else self._resolver.lookup(reference)
            target = Validator(self.check, self.dialect, found.resolver, found.contents, self._depth + 1)
            self._reached[keyword, reference] = target
        return self._reached[keyword, reference]

    def is_valid(self, instance: Any) -> bool:
        return next(self.errors(instance), None) is None

    def descend(self, instance: Any, schema: Any, path: str | int | None = None, schema_path: object = None) -> Errors:
        plain = schema is True or schema is False or not ("$id" in schema or "$schema" in schema or "id" in schema)
        return (self if plain else self.evolve(schema))._apply(instance, schema, path)

    def errors(self, instance: Any) -> Errors:
        return self._apply(instance, self.schema, None)

    def _apply(self, instance: Any, schema: Any, path: str | int | None) -> Errors:
        keywords, steps = self.check.rules.get((self.dialect, id(schema))) or self._rules(schema)
        self.budget.spend(steps)
        for keyword, value in keywords:
            for error in keyword(self, value, instance, schema) or ():
                # Many of jsonschema's messages quote the whole value, which is paid for where the error arises.
                # Clearing `instance` marks the error as paid for.
                self.budget.spend(1 if error.instance is None else 8 + len(error.message) / 15)
                error.instance = None
                if path is not None:
                    error.path.appendleft(path)
                yield error

    def _rules(self, schema: Any) -> Rules:
        known = self.check.keywords_of(self.dialect)
        written: dict[Any, Any] = {} if schema is True else {False: None} if schema is False else schema
        if "$ref" in written and "unevaluatedItems" not in known:
            # Before the draft of 2019, a reference hides the keywords beside it.
            written = {"$ref": written["$ref"]}
        self.budget.spend(5 + len(written) / 10)
        applied = {name: value for name, value in written.items() if name in known}
        steps = 1 + sum(1 + _names_in(name, value) / 10 for name, value in applied.items())
        rules = Rules([(known[name], value) for name, value in applied.items()], steps)
        self.check.rules[self.dialect, id(schema)] = rules
        return rules


def _names_in(keyword: str, value: Any) -> int:
    """How many entries a keyword goes through by itself, each time that it is applied."""
    if keyword in ("dependentRequired", "dependencies"):
        return sum(1 + _names_in("required", names) for names in value.values())
    return len(value) if isinstance(value, dict | list) and keyword not in ("enum", "const") else 0
