"""Users' JSON as text. BSON cannot hold every JSON value, so text is also how it is stored."""

import hashlib
import json
import math
from typing import Any

from pydantic_core import from_json, to_json

from loopplan.base import limits
from loopplan.base.errors import ApiError


def dumps(value: Any) -> str:
    return to_json(value).decode()


def loads(text: str | bytes) -> Any:
    """Read text that we wrote."""
    return from_json(text)


def parse(text: str | bytes, nesting: int = limits.NESTING) -> Any:
    """Read text from outside. Raises ValueError for anything that could not be stored and given back."""
    value = from_json(text, allow_inf_nan=False)
    level = [value]
    for _ in range(nesting + 1):
        below: list[Any] = []
        for item in level:
            if isinstance(item, dict):
                below.extend(item.values())
            elif isinstance(item, list):
                below.extend(item)
            elif isinstance(item, float) and not math.isfinite(item):
                raise ValueError("a number is too large for a 64-bit float")
        if not below:
            return value
        level = below
    raise ValueError(f"it is nested deeper than the limit of {nesting} levels")


def size(value: Any) -> int:
    return len(to_json(value))


def size_up_to(value: Any, most: int) -> int:
    """The size, or any number above `most`. An object may name one large value a thousand times."""
    if not isinstance(value, dict) or len(value) < 8:
        return size(value)
    total = 1
    for item in value.items():
        # `["key",value]` is one byte longer than `"key":value,`.
        if (total := total + size(item) - 1) > most:
            break
    return total


def check_size(value: Any, what: str) -> None:
    if (found := size(value)) > limits.VALUE_BYTES:
        raise ApiError(413, "limit.value_size", f"{what} is {found:,} bytes of JSON; the limit is 1 MiB")


def digest(value: Any) -> str:
    """A hash of a JSON value that does not depend on the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, separators=(",", ":")).encode()).hexdigest()
