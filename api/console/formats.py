"""How numbers, short texts and an agent's Markdown are written in a page."""

import html
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import cache
from typing import Any

from markdown_it import MarkdownIt

from api.console import values
from loopplan.base import jsontext
from loopplan.base.money import dollars
from loopplan.language.times import parse_until
from loopplan.model.agents import without_platform_keys
from loopplan.services.dialogue import phrasebook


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
    "lay_out": values.lay_out,
    "json_size": jsontext.size,
    "brief": brief,
    "own_fields": without_platform_keys,
    "request_rows": phrasebook.rows,
    "markdown": markdown,
    "number": number,
    "readable_number": values.readable_number,
    "short_number": short_number,
    "dollars": dollars,
    "duration": duration,
    "due": due,
}
