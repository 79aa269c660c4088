"""Reading a model's structured answer, and the envelope in which a facade delivers it. Pure."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from loopplan import schemas
from loopplan.agents.output_formats import nullable
from loopplan.base import jsontext, limits
from loopplan.base.shapes import JsonObject
from loopplan.language.fields import Field as DeclaredField
from loopplan.language.fields import Fields, Nonconforming, conform_fields

Status = Literal["ok", "needs_input", "intake", "not_applicable"]

_DATA = "#/$defs/envelope_data"
_INTO_THE_ROOT = re.compile(r"#(?!/\$defs/|/definitions/)(?=/|$)")
_FENCE = re.compile(r"^[ \t]*```(?:json)?[ \t]*\r?\n(.*?)^[ \t]*```", re.DOTALL | re.MULTILINE | re.IGNORECASE)
_OBJECT_START = re.compile(r'\{\s*"')
_STRING_OR_BRACE = re.compile(r'"(?:[^"\\]|\\.)*+"?|[{}]', re.DOTALL)


class BadOutput(ValueError):
    """The model answered, but not with what was asked for."""


class NoObject(BadOutput):
    """The answer is prose."""


class _Envelope(BaseModel):
    model_config = ConfigDict(strict=True, defer_build=True)

    status: Status
    summary: str
    data: JsonObject | None = None
    follow_up: list[str] | None = None
    confidence: Annotated[float, Field(ge=0, le=1)] | None = None
    text: str | None = None


def read_text(text: str) -> JsonObject:
    if not text.strip():
        raise BadOutput("the answer is empty")
    if len(text.encode()) > limits.VALUE_BYTES:
        raise BadOutput("the answer is larger than the limit of 1 MiB")
    return {"text": text}


def read_fields(fields: Fields, value: JsonObject) -> JsonObject:
    try:
        return conform_fields(fields, _declared(fields, value))
    except Nonconforming as error:
        raise BadOutput(f"the answer does not have the declared fields: {error}") from None


def _declared(fields: Fields, value: JsonObject) -> JsonObject:
    """Models like to add keys of their own, which is no reason to throw a paid answer away."""

    def within(field: DeclaredField, item: Any) -> Any:
        if field.properties is not None and isinstance(item, dict):
            return _declared(field.properties, item)
        return [within(field.items, each) for each in item] if field.items and isinstance(item, list) else item

    return {name: within(fields[name], item) for name, item in value.items() if name in fields}


def find_object(text: str) -> JsonObject:
    """The JSON object in an answer: the whole text, else a fenced block, else one that stands in prose."""
    read_text(text)
    if (whole := _as_object(text)) is not None:
        return whole
    fenced = [(value, fence.end()) for fence in _FENCE.finditer(text) if (value := _as_object(fence[1])) is not None]
    # An object ahead of a fenced one is usually the input, quoted. One that follows it may be a correction.
    in_prose = map(_as_object, _outermost_objects(text[fenced[0][1] :] if fenced else text))
    found = [value for value, _ in fenced] + [value for value in in_prose if value is not None]
    if not found:
        raise NoObject("the answer holds no JSON object")
    if any(other != found[0] for other in found[1:]):
        raise BadOutput("the answer holds several different JSON objects")
    return found[0]


def _as_object(text: str) -> JsonObject | None:
    try:
        value = jsontext.parse(text, limits.NESTING)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def _outermost_objects(text: str) -> Iterator[str]:
    """Never an inner object: in broken or cut-off JSON, that would be a guess."""
    position = 0
    while start := _OBJECT_START.search(text, position):
        depth = 0
        for token in _STRING_OR_BRACE.finditer(text, start.start()):
            depth += {"{": 1, "}": -1}.get(token[0], 0)
            if depth == 0:
                position = token.end()
                break
        else:
            raise BadOutput("the answer's JSON is cut off")
        yield text[start.start() : position]


def read_envelope(text: str, data_schema: JsonObject | None, whole_schema: JsonObject | None = None) -> JsonObject:
    """The envelope in an answer, with the keys that the model gave of those that an envelope has."""
    try:
        envelope = _Envelope.model_validate(find_object(text)).model_dump(exclude_none=True)
    except ValidationError as error:
        found = "; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()[:5])
        raise BadOutput(f"the answer is not an envelope: {found}") from None
    is_result = envelope["status"] == "ok"
    if is_result and data_schema and (broken := schemas.problems(data_schema, envelope.get("data", {}))):
        raise BadOutput(f"the envelope's data breaks its schema: {broken}")
    if whole_schema is not None and (broken := schemas.problems(whole_schema, envelope)):
        raise BadOutput(f"the envelope breaks the contract's output schema: {broken}")
    return envelope


def envelope_schema(data_schema: JsonObject | None) -> JsonObject:
    """What a model is shown, and held to where its provider can do that."""
    data: dict[str, Any] = {"type": "object"} | _rebased(data_schema or {})
    # A "#/$defs/…" reference is read from the root, which is now the envelope.
    hoisted: JsonObject = {keyword: data.pop(keyword) for keyword in ("$defs", "definitions") if keyword in data}
    data = {keyword: rule for keyword, rule in data.items() if keyword not in ("$schema", "$id")}
    if f'"{_DATA}' in jsontext.dumps([data, hoisted]):
        hoisted["$defs"] = hoisted.get("$defs", {}) | {_DATA.rpartition("/")[2]: data}
    properties = {
        "status": {"type": "string", "enum": list(get_args(Status))},
        "summary": {"type": "string"},
        # Only an `ok` envelope needs data. A model that has a question must not be forced to make some up.
        "data": nullable(data) if data_schema else data,
        "follow_up": {"type": "array", "items": {"type": "string"}},
        "confidence": {"type": "number", "minimum": 0, "maximum": 1},
        "text": {"type": "string"},
    }
    required = ["status", "summary", *(["data"] if data_schema else [])]
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False, **hoisted}


def _rebased(schema: Any) -> Any:
    """Points the references to a data schema's own root at the copy of it that the envelope's schema holds."""
    if isinstance(schema, list):
        return [_rebased(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    rebased = {keyword: _rebased(rule) for keyword, rule in schema.items()}
    if isinstance(target := schema.get("$ref"), str) and _INTO_THE_ROOT.match(target):
        rebased["$ref"] = _DATA + target[1:]
    return rebased
