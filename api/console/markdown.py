"""An agent's Markdown as HTML. Raw HTML stays text, and an image becomes a link, so nothing is ever fetched."""

import html
from functools import cache

from markdown_it import MarkdownIt

# The parser is pure Python and runs on the event loop.
_LONGEST = 20_000


class _MarkdownParser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        # No relative links: they would lead to the console's own pages.
        return url.lower().startswith(("https://", "http://", "mailto:"))


@cache
def _parser() -> MarkdownIt:
    return _MarkdownParser("js-default", {"html": False, "breaks": True, "maxNesting": 20}).disable("image")


def render(text: str) -> str:
    """HTML that is safe to put in a page as it is."""
    if len(text) > _LONGEST:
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
