"""Asks a provider for a structured answer, in a form that keeps the meaning of the schema. Pure.

OpenAI enforces a schema only in strict mode. That mode takes a subset of JSON Schema, in which every object is closed
and every property is required. An optional property is therefore sent as one that may be null, and those nulls are
taken out of the answer again. A schema that strict mode cannot express, such as a free-form object, is never narrowed
to fit. The prompt always shows the whole schema, and the answer is always checked against it.
"""

import re
from typing import Any

from loopplan.base import jsontext
from loopplan.base.shapes import JsonObject

ANY_OBJECT = {"type": "json_object"}

_TAKES_ANY_SCHEMA = re.compile(r"(hosted_vllm|ollama|ollama_chat)/|(gemini|vertex_ai)/gemini")
# These close every object in a schema, which would leave `{}` as the only value of a free-form one.
_CLOSES_OBJECTS = re.compile(r"claude|anthropic|gemini|grok", re.IGNORECASE)
_KEPT = {"type", "enum", "description", "pattern", "multipleOf", "minItems", "maxItems"}
_KEPT |= {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}
_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")
_INEXPRESSIBLE = {"allOf", "if", "patternProperties", "prefixItems", "dependentSchemas", "$dynamicRef", "minProperties"}
_DEFINITION = re.compile(r"#/(\$defs|definitions)/([\w.-]+)")


class _Inexpressible(Exception):
    pass


def response_format(schema: JsonObject, model: str) -> JsonObject:
    held: JsonObject = {"name": "answer", "schema": schema}
    if not _TAKES_ANY_SCHEMA.match(model):
        try:
            held |= {"schema": _strict(schema, schema), "strict": True}
        except _Inexpressible:
            if _CLOSES_OBJECTS.search(model):
                return ANY_OBJECT
    return {"type": "json_schema", "json_schema": held}


def nullable(schema: JsonObject) -> JsonObject:
    if isinstance(schema.get("type"), str) and not schema.keys() & {"enum", "const", "$ref", "allOf", "anyOf", "oneOf"}:
        return schema | {"type": [schema["type"], "null"]}
    return {"anyOf": [schema, {"type": "null"}]}


def without_added_nulls(text: str, schema: JsonObject) -> str:
    """An answer that was given in strict mode, as the original schema would have it."""
    try:
        value = jsontext.parse(text)
    except ValueError:
        return text
    restored = _restored(value, schema, schema)
    return text if restored == value else jsontext.dumps(restored)


def _strict(schema: Any, root: JsonObject) -> JsonObject:
    if not isinstance(schema, dict) or schema.keys() & _INEXPRESSIBLE:
        raise _Inexpressible
    strict = {keyword: rule for keyword, rule in schema.items() if keyword in _KEPT}
    if schema is root:
        for place in schema.keys() & {"$defs", "definitions"}:
            strict[place] = {name: _strict(inner, root) for name, inner in schema[place].items()}
    if "$ref" in schema or _branches(schema):
        if "properties" in schema or "items" in schema:
            raise _Inexpressible
        if "$ref" not in schema:
            return {"anyOf": [_strict(branch, root) for branch in _branches(schema)]}
        if not _DEFINITION.fullmatch(schema["$ref"]):
            raise _Inexpressible
        return {"$ref": schema["$ref"]}
    if "const" in schema:
        strict["enum"] = [schema["const"]]
    if schema.get("format") in _FORMATS:
        strict["format"] = schema["format"]
    if "type" not in strict:
        if "properties" not in schema and not all(isinstance(choice, str) for choice in strict.get("enum", [None])):
            raise _Inexpressible
        strict["type"] = "object" if "properties" in schema else "string"
    if "array" in strict["type"]:
        strict["items"] = _strict(schema.get("items"), root)
    if "object" in strict["type"]:
        declared, required = schema.get("properties", {}), schema.get("required", [])
        if schema.get("additionalProperties", not declared) is not False or set(required) - declared.keys():
            raise _Inexpressible
        properties = {name: _strict(inner, root) for name, inner in declared.items()}
        properties |= {name: nullable(properties[name]) for name in declared if _gains_null(schema, name, root)}
        strict |= {"properties": properties, "required": list(properties), "additionalProperties": False}
    return strict


def _branches(schema: JsonObject) -> list[Any]:
    return list(schema.get("anyOf") or schema.get("oneOf") or ())


def _alternatives(schema: JsonObject, root: JsonObject) -> list[JsonObject]:
    """The plain schemas that a schema stands for, through its references and branches."""
    found, seen, pending = [], set(), [schema]
    while pending:
        if not isinstance(current := pending.pop(), dict) or id(current) in seen:
            continue
        seen.add(id(current))
        if target := _DEFINITION.fullmatch(current.get("$ref", "")):
            pending.append(root.get(target[1], {}).get(target[2]))
        elif branches := _branches(current):
            pending += branches
        else:
            found.append(current)
    return found


def _gains_null(parent: JsonObject, name: str, root: JsonObject) -> bool:
    """Whether a property is optional and could not be null already."""
    options = _alternatives(parent["properties"][name], root)
    takes_null = any("null" in option.get("type", "") and None in option.get("enum", [None]) for option in options)
    return name not in parent.get("required", ()) and not takes_null


def _restored(value: Any, schema: JsonObject, root: JsonObject) -> Any:
    for option in _alternatives(schema, root) if isinstance(value, dict | list) else ():
        if isinstance(value, list) and "items" in option:
            return [_restored(item, option["items"], root) for item in value]
        if isinstance(value, dict) and value.keys() == option.get("properties", {}).keys():
            kept = [name for name, item in value.items() if item is not None or not _gains_null(option, name, root)]
            return {name: _restored(value[name], option["properties"][name], root) for name in kept}
    return value
