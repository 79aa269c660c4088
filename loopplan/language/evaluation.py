"""What working out a path and an expression share."""

from collections.abc import Mapping
from typing import Any

MISSING: Any = object()


class EvaluationFailed(Exception):
    """A value could not be worked out from this run's data."""


def dig(data: Mapping[str, Any], path: list[str]) -> Any:
    value: Any = data
    for name in path:
        if not isinstance(value, dict) or name not in value:
            return MISSING
        value = value[name]
    return value
