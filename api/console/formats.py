"""How numbers, users' values and an agent's Markdown are written in a page."""

import html
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import cache
from itertools import islice
from typing import Any

from markdown_it import MarkdownIt
from pydantic_core import to_json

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


# The parser is pure Python and runs on the event loop.
_LONGEST_MARKDOWN = 20_000


class _MarkdownParser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        # No relative links: they would lead to the console's own pages.
        return url.lower().startswith(("https://", "http://", "mailto:"))


@cache
def _parser() -> MarkdownIt:
    return _MarkdownParser("js-default", {"html": False, "breaks": True, "maxNesting": 20}).disable("image")


def markdown(text: str) -> str:
    """HTML that is safe to put in a page. Raw HTML stays text, and an image becomes a link, so nothing is fetched."""
    if len(text) > _LONGEST_MARKDOWN:
        return f'<p class="text">{html.escape(text)}</p>'
    parser = _parser()
    blocks = parser.parse(text)
    for block in blocks:
        # A table's alignment is an inline style, which the Content-Security-Policy refuses.
        block.attrs.pop("style", None)
        if block.type in ("heading_open", "heading_close"):
            block.tag = "h3"
        for token in block.children or ():
            if token.type == "link_open":
                token.attrs |= {"rel": "noopener noreferrer nofollow", "target": "_blank"}
    return str(parser.renderer.render(blocks, parser.options, {}))


FILTERS: dict[str, Callable[..., Any]] = {
    "fits_as_fields": fits_as_fields,
    "as_json": as_json,
    "json_size": jsontext.size,
    "brief": brief,
    "own_fields": without_platform_keys,
    "request_rows": phrasebook.rows,
    "markdown": markdown,
    "number": number,
    "readable_number": number_text.of_number,
    "short_number": short_number,
    "duration": duration,
    "due": due,
}
