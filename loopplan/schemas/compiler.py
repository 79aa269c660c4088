"""Checks that a schema can be used, and keeps the schemas that were used most recently."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from jsonschema import Draft202012Validator, ValidationError
from jsonschema.exceptions import UndefinedTypeCheck
from jsonschema.validators import validator_for
from jsonschema_specifications import REGISTRY as METASCHEMAS
from referencing import Registry
from referencing.exceptions import Unresolvable

from loopplan.base import jsontext, limits
from loopplan.base.lru_cache import LruCache
from loopplan.base.shapes import JsonObject
from loopplan.schemas.budget import STEPS, OverBudget, Unusable
from loopplan.schemas.keywords import keywords_of
from loopplan.schemas.validator import Check, Validator, specification_of

_MOST_PROBLEMS = 5
_LONGEST_PROBLEM = 300
_LONGEST_ID = 500
_CACHE_CHARACTERS = 2 * limits.MIB
_MOST_KEPT = 1024


class DanglingReference(ValueError):
    pass


@dataclass(frozen=True)
class Schema:
    _contents: JsonObject
    _resolver: Any
    _enums: dict[int, frozenset[object]] = field(default_factory=dict)

    def problems(self, value: Any) -> str | None:
        validator = Validator(Check(keywords_of, self._enums), Draft202012Validator, self._resolver, self._contents)
        found = []
        try:
            with _malformed_is_unusable():
                for error in islice(validator.errors(value), _MOST_PROBLEMS):
                    found.append(_described(error))
        except OverBudget:
            found.append(f"checking the value against its schema takes more than the limit of {STEPS:,} steps")
        return "; ".join(found) or None


_kept = LruCache[str, Schema | str](_CACHE_CHARACTERS)
"""By its text: each schema, or the reason why it cannot be used."""


def compiled(schema: JsonObject) -> Schema:
    text = jsontext.dumps(schema)
    if len(text) > limits.VALUE_BYTES:
        raise Unusable("the schema is larger than the limit of 1 MiB")
    if (found := _kept.get(text)) is None:
        try:
            with _malformed_is_unusable():
                found = _Compiler().compile(jsontext.loads(text))
        except Unusable as error:
            found = str(error)
        except OverBudget:
            found = f"the schema is too complex: reading it takes more than the limit of {STEPS:,} steps"
    # A small schema counts for a minimum size, which limits the number of schemas too.
    _kept.keep(text, found, max(len(text), _CACHE_CHARACTERS // _MOST_KEPT))
    if isinstance(found, str):
        raise Unusable(found)
    return found


class _Compiler:
    def __init__(self) -> None:
        self._check = Check(keywords_of, {}, formats=False)
        self._metaschemas: dict[Any, Validator] = {}
        self._seen: set[int] = set()
        self._references: list[tuple[Any, Any, str]] = []

    def compile(self, schema: JsonObject) -> Schema:
        if not isinstance(schema.get("$schema", ""), str):
            raise Unusable("$schema must be text")
        dialect = validator_for(schema, default=Draft202012Validator)
        self._check_shape(schema, dialect)
        root = specification_of(dialect).create_resource(schema)
        self._check_ids(root, 0)
        # The registry holds this schema alone, so nothing is fetched. Without `crawl`, each lookup would search it all.
        base = root.id() or ""
        resolver = Registry().with_resource(base, root).crawl().resolver(base)
        self._visit(schema, dialect, resolver)
        while self._references:
            self._follow(*self._references.pop())
        return Schema(schema, resolver)

    def _check_shape(self, schema: Any, dialect: Any) -> None:
        if dialect not in self._metaschemas:
            found = METASCHEMAS.resolver().lookup(dialect.ID_OF(dialect.META_SCHEMA))
            self._metaschemas[dialect] = Validator(self._check, dialect, found.resolver, found.contents)
        if error := next(self._metaschemas[dialect].errors(schema), None):
            raise Unusable(f"not a JSON Schema: {_described(error)}")

    def _check_ids(self, resource: Any, length: int) -> None:
        """Each id is joined to the ids around it, so long ones would multiply."""
        own = resource.id() if isinstance(resource.contents, dict) else None
        length += len(own or "")
        self._check.budget.spend(15 + (100 + length if own else 0))
        if length > _LONGEST_ID:
            raise Unusable(f"an $id, with those around it, may have at most {_LONGEST_ID} characters")
        for inner in _subresources(resource):
            self._check_ids(inner, length)

    def _visit(self, schema: Any, outer: Any, resolver: Any) -> None:
        """Compile the patterns in a schema and below it, and note its references."""
        if not isinstance(schema, dict) or id(schema) in self._seen:
            return
        self._seen.add(id(schema))
        if (dialect := validator_for(schema, default=outer)) is not outer:
            self._check_shape(schema, dialect)
        for source in [*schema.get("patternProperties", ()), *([schema["pattern"]] if "pattern" in schema else ())]:
            self._check.pattern(source)
        self._references += [(dialect, resolver, schema[name]) for name in ("$ref", "$dynamicRef") if name in schema]
        for inner in _subresources(specification_of(dialect).create_resource(schema)):
            self._visit(inner.contents, dialect, resolver.in_subresource(inner))

    def _follow(self, dialect: Any, resolver: Any, reference: str) -> None:
        self._check.budget.spend(20 + 2 * len(reference))
        try:
            target = resolver.lookup(reference)
        except Unresolvable:
            message = f'the $ref "{_shortened(reference)}" is not inside this schema; none is fetched from elsewhere'
            raise DanglingReference(message) from None
        if id(target.contents) not in self._seen:
            # It lies outside the keywords that the metaschema knows, so nothing has looked at it yet.
            self._check_shape(target.contents, dialect)
            self._check_ids(specification_of(dialect).create_resource(target.contents), 0)
            self._visit(target.contents, dialect, target.resolver)


def _subresources(resource: Any) -> Iterator[Any]:
    return (inner for inner in resource.subresources() if isinstance(inner.contents, dict))


@contextmanager
def _malformed_is_unusable() -> Iterator[None]:
    """The metaschemas let some nonsense through, most of it in the oldest drafts."""
    try:
        yield
    except RecursionError:
        raise Unusable("the schema refers to itself without end") from None
    except (ArithmeticError, AttributeError, TypeError, UndefinedTypeCheck, Unresolvable):
        raise Unusable("not a JSON Schema that can be followed") from None


def _described(error: ValidationError) -> str:
    return f"{_shortened(error.json_path)}: {_shortened(error.message)}"


def _shortened(text: str) -> str:
    # A message begins with the value and ends with what is wrong with it.
    half = _LONGEST_PROBLEM // 2
    return text if len(text) <= _LONGEST_PROBLEM else f"{text[:half]} … {text[-half:]}"
