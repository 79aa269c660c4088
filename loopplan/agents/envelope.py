"""Reading a model's structured answer, and the envelope in which a facade delivers it. Pure."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from loopplan import jsontext, limits, schemas
from loopplan.language.fields import Fields, Nonconforming, conform_fields
from loopplan.shapes import JsonObject

Status = Literal["ok", "needs_input", "intake", "not_applicable"]

_FENCE = re.compile(r"^[ \t]*```(?:json)?[ \t]*\r?\n(.*?)^[ \t]*```", re.DOTALL | re.MULTILINE | re.IGNORECASE)
_OBJECT_START = re.compile(r'\{\s*"')
_STRING_OR_BRACE = re.compile(r'"(?:[^"\\]|\\.)*+"?|[{}]', re.DOTALL)


class BadOutput(ValueError):
    """The model answered, but not with what was asked for."""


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
        return conform_fields(fields, value)
    except Nonconforming as error:
        raise BadOutput(f"the answer does not have the declared fields: {error}") from None


def find_object(text: str) -> JsonObject:
    """The JSON object in an answer: the whole text, else a fenced block, else one that stands in prose."""
    read_text(text)
    for candidates in ([text], (fence[1] for fence in _FENCE.finditer(text)), _outermost_objects(text)):
        found = [value for candidate in candidates if (value := _as_object(candidate)) is not None]
        if any(other != found[0] for other in found[1:]):
            raise BadOutput("the answer holds several different JSON objects")
        if found:
            return found[0]
    raise BadOutput("the answer holds no JSON object")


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
    data: dict[str, Any] = {"type": "object"} | (data_schema or {})
    # A "#/$defs/…" reference is read from the root, which is now the envelope.
    hoisted: JsonObject = {keyword: data.pop(keyword) for keyword in ("$defs", "definitions") if keyword in data}
    properties = {
        "status": {"type": "string", "enum": list(get_args(Status))},
        "summary": {"type": "string"},
        "data": {keyword: rule for keyword, rule in data.items() if keyword not in ("$schema", "$id")},
        "follow_up": {"type": "array", "items": {"type": "string"}},
        "confidence": {"type": "number", "minimum": 0, "maximum": 1},
        "text": {"type": "string"},
    }
    required = ["status", "summary", *(["data"] if data_schema else [])]
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False, **hoisted}
