"""How numbers and users' values are written in a page. All but `markdown` give text, which the templates escape."""

from collections.abc import Callable
from datetime import datetime, timedelta
from itertools import islice
from typing import Any

from pydantic_core import to_json

from api.console import markdown
from loopplan.base import jsontext, limits
from loopplan.language import number_text
from loopplan.language.times import parse_until
from loopplan.model.agents import without_platform_keys
from loopplan.services.dialogue import phrasebook

_MOST_FIELDS = 300
_DEEPEST_FIELD = 4
_MOST_INDENTED = 256 * limits.KIB


def fits_as_fields(value: Any) -> bool:
    """Whether a value is small and flat enough to be easier to read as fields than as JSON."""
    level, count = [value], 0
    for _ in range(_DEEPEST_FIELD + 1):
        nested = (item.values() if isinstance(item, dict) else item for item in level if isinstance(item, dict | list))
        level = list(islice((item for items in nested for item in items), _MOST_FIELDS + 1))
        if (count := count + len(level)) > _MOST_FIELDS:
            return False
    return not level


def as_json(value: Any) -> str:
    # Indenting a deep value can make it a hundred times as long.
    return to_json(value, indent=2 if jsontext.size(value) <= _MOST_INDENTED else None).decode()


def brief(value: Any, length: int = 80) -> str:
    text = value if isinstance(value, str) else jsontext.dumps(value)
    return text if len(text) <= length else text[: length - 1] + "…"


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 or value == int(value) else f"{value:.3g}"


def short_number(value: float) -> str:
    size, suffix = next((unit for unit in ((1e9, "G"), (1e6, "M"), (1e3, "k")) if value >= unit[0]), (1, ""))
    return number(value / size) + suffix


def duration(span: timedelta) -> tuple[str, str]:
    """An amount, and the largest unit that suits it."""
    seconds = max(span.total_seconds(), 0)
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60), ("s", 1)):
        if seconds >= size:
            return number(round(seconds / size, 1)), unit
    return number(round(seconds * 1000)), "ms"


def due(until: str, since: datetime) -> datetime:
    parsed = parse_until(until)
    return since + parsed if isinstance(parsed, timedelta) else parsed


FILTERS: dict[str, Callable[..., Any]] = {
    "fits_as_fields": fits_as_fields,
    "as_json": as_json,
    "json_size": jsontext.size,
    "brief": brief,
    "own_fields": without_platform_keys,
    "request_rows": phrasebook.rows,
    "markdown": markdown.render,
    "number": number,
    "readable_number": number_text.of_number,
    "short_number": short_number,
    "duration": duration,
    "due": due,
}
