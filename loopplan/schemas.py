"""Users' JSON Schemas: checked when they are written, compiled once, and never a reason to fetch anything."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import AfterValidator

from loopplan import jsontext
from loopplan.shapes import JsonObject

if TYPE_CHECKING:
    from jsonschema.protocols import Validator

_MOST_PROBLEMS = 5
_LONGEST_PROBLEM = 300


def problems(schema: JsonObject, value: Any) -> str | None:
    """How a value breaks a schema, in a few sentences, or None if it conforms."""
    try:
        found = list(islice(_compiled(jsontext.dumps(schema)).iter_errors(value), _MOST_PROBLEMS))
    except RecursionError:
        return "the schema refers to itself without end"
    except OverflowError:
        return "a number is too large to be checked"
    return "; ".join(f"{error.json_path}: {_shortened(error.message)}" for error in found) or None


def _shortened(message: str) -> str:
    # A message begins with the value and ends with what is wrong with it.
    half = _LONGEST_PROBLEM // 2
    return message if len(message) <= _LONGEST_PROBLEM else f"{message[:half]} … {message[-half:]}"


@lru_cache(maxsize=1024)
def _compiled(text: str) -> "Validator":
    # Imported here, so that commands which meet no schema start without it.
    from jsonschema import Draft202012Validator, SchemaError
    from jsonschema.validators import validator_for
    from referencing import Registry
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012, specification_with

    schema = jsontext.loads(text)
    dialect = schema.get("$schema", "")
    if not isinstance(dialect, str):
        raise ValueError("$schema must be text")
    kind = validator_for(schema, default=Draft202012Validator)
    try:
        kind.check_schema(schema)
        specification = specification_with(dialect, default=DRAFT202012)
        root = specification.create_resource(schema)
        for target in _targets(Registry().resolver_with_root(root), root, specification, set()):
            kind.check_schema(target)
    except SchemaError as error:
        raise ValueError(f"not a JSON Schema: {error.json_path}: {_shortened(error.message)}") from None
    except Unresolvable as error:
        raise ValueError(f'the $ref "{error.ref}" is not inside this schema; none is fetched from elsewhere') from None
    except (RecursionError, OverflowError, TypeError, AttributeError):
        raise ValueError("not a JSON Schema that can be followed") from None
    # An empty registry: the default one would fetch a $ref over the network.
    return kind(schema, registry=Registry())


def _targets(resolver: Any, resource: Any, dialect: Any, seen: set[int]) -> Iterator[Any]:
    """What each reference in a schema leads to, and each reference from there."""
    if not isinstance(resource.contents, dict) or id(resource.contents) in seen:
        return
    seen.add(id(resource.contents))
    for keyword in ("$ref", "$dynamicRef"):
        if keyword in resource.contents:
            target = resolver.lookup(resource.contents[keyword])
            if id(target.contents) not in seen:
                yield target.contents
                yield from _targets(target.resolver, dialect.create_resource(target.contents), dialect, seen)
    for inner in resource.subresources():
        yield from _targets(resolver.in_subresource(inner), inner, dialect, seen)


def _checked(schema: JsonObject) -> JsonObject:
    _compiled(jsontext.dumps(schema))
    return schema


JsonSchema = Annotated[JsonObject, AfterValidator(_checked)]
