"""`K=V` on the command line."""

from collections.abc import Iterable, Mapping
from typing import Any

from loopplan.base import jsontext
from loopplan.base.errors import ApiError

_JSON_TYPES = ("integer", "number", "boolean", "object", "array", "any")


def read_json(text: str, what: str) -> Any:
    try:
        return jsontext.parse(text.encode(errors="replace"))
    except ValueError as error:
        raise ApiError(422, "request.invalid", f"{what} must be JSON: {error}") from None


def read_pairs(pairs: Iterable[str], declared: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """The declared type decides how V is read, so `order=007` stays text where text is due."""
    values = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not equals or name in values:
            raise ApiError(422, "request.invalid", f'"{pair}": write NAME=VALUE, once for each name')
        kind = declared.get(name, {}).get("type")
        values[name] = read_json(text, f'"{name}" is of type {kind}, so it') if kind in _JSON_TYPES else text
    return values
