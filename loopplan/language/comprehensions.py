"""Two rewrites of the CEL macros that build a list from another."""

import re

QUOTED = (
    r"""//[^\n]*|[bB]?[rR](?:'''.*?'''|\"\"\".*?\"\"\"|'[^']*'|"[^"]*")"""
    r"""|'''(?:\\.|[^\\])*?'''|\"\"\"(?:\\.|[^\\])*?\"\"\"|'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
)
"""A comment or a string."""

_TOKENS = re.compile(
    rf"{QUOTED}|(?P<macro>\.\s*(?:map|filter|(?P<sort>sortBy))\s*\()"
    r"|(?P<opens>[(\[{])|(?P<closes>[)\]}])|(?P<operator>[-+*/%<>=!&|?:,]|\bin\b)|\w+|.",
    re.ASCII | re.DOTALL,
)
_EACH_PIECE = (
    "].map(all_, lists.range((size(all_) + 99) / 100)"
    ".map(n_, all_.slice(n_ * 100, math.least(n_ * 100 + 100, size(all_)))"
)


def on_lists_only(code: str) -> str:
    """A map's order differs between processes, which would break replay. Only a list has `flatten`."""
    return _TOKENS.sub(lambda token: f".flatten(0){token[0]}" if token["macro"] else token[0], code)


def in_pieces(code: str) -> str:
    """Sound code, with each `map` and `filter` run a hundred items at a time.

    This CEL copies the list so far for each item that it adds, which for 10,000 items takes seconds.
    """
    written: list[str] = []
    operand = 0
    around: list[tuple[int, str]] = []
    for token in _TOKENS.finditer(code):
        text = token[0]
        if token["macro"] and not token["sort"]:
            written[operand] = "[" + written[operand]
            around.append((operand, ").flatten(1))[0]"))
            text = _EACH_PIECE + text
        elif token["macro"] or token["opens"]:
            around.append((operand, ""))
        elif token["closes"]:
            operand, after = around.pop()
            text += after
        written.append(text)
        if token["macro"] or token["opens"] or token["operator"]:
            operand = len(written)
    return "".join(written)
