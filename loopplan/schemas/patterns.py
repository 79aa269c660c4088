"""A schema's regular expressions: written in the ECMA-262 syntax, and run by RE2, which never backtracks."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

import re2

from loopplan.schemas.budget import StepBudget, Unusable

_LONGEST = 10_000
_MOST_REPEATS = 1000
_MEMORY_BYTES = 2 * 1024 * 1024
_MOST_KEPT = 64

_ESCAPE = (
    r"\\(?:u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}"
    r"|[upPx]\{[\w=^]*\}|x[0-9a-fA-F]{2}|c[a-zA-Z]|.)"
)
_END_OF_TEXT = r"(?![\s\S])"
_TOKEN = re.compile(
    rf"{re.escape(_END_OF_TEXT)}|{_ESCAPE}|"
    rf"\[\^?(?:\\.|[^\]\\])*+\]?|\(\?(?:<?[=!]|P?<\w+>|P=|[a-zA-Z-]*[:)]|.)|\{{(?:\d+,?\d*|,\d+)\}}|.",
    re.DOTALL | re.ASCII,
)
_IN_CLASS = re.compile(rf"{_ESCAPE}|\[", re.DOTALL | re.ASCII)
_SPACES = r"\t-\r \xa0\x{1680}\x{2000}-\x{200a}\x{2028}\x{2029}\x{202f}\x{205f}\x{3000}\x{feff}"
_NOT_SPACES = (
    r"\x00-\x08\x0e-\x1f!-\x9f\xa1-\x{167f}\x{1681}-\x{1fff}\x{200b}-\x{2027}\x{202a}-\x{202e}\x{2030}-\x{205e}"
    r"\x{2060}-\x{2fff}\x{3001}-\x{fefe}\x{ff00}-\x{10ffff}"
)
_CLASS_PARTS = {r"\s": _SPACES, r"\S": _NOT_SPACES, r"\b": r"\x08", "[": r"\["}
_WHOLE_TOKENS = {
    r"\s": f"[{_SPACES}]",
    r"\S": f"[{_NOT_SPACES}]",
    r"\Z": r"\z",
    _END_OF_TEXT: r"\z",
    "[^]": r"[\x00-\x{10ffff}]",
    "[]": r"[^\x00-\x{10ffff}]",
}
_CATEGORIES = {
    "Letter": "L",
    "Lowercase_Letter": "Ll",
    "Uppercase_Letter": "Lu",
    "Mark": "M",
    "Number": "N",
    "Decimal_Number": "Nd",
    "digit": "Nd",
    "Punctuation": "P",
    "Symbol": "S",
    "Currency_Symbol": "Sc",
    "Separator": "Z",
    "Space_Separator": "Zs",
    "Control": "Cc",
}


class Unsupported(Unusable):
    """The pattern may be valid, but RE2 cannot run it."""


class _Program(NamedTuple):
    regexp: Any
    width: int
    size: int


@dataclass(frozen=True)
class Pattern:
    _parts: list[tuple[_Program, bool]]
    """Each program, and whether it must match or must not."""

    def matches(self, text: str, budget: StepBudget) -> bool:
        data = text.encode()
        for program, wanted in self._parts:
            # RE2 is usually far faster than this, which is its worst case.
            budget.spend(5 + len(data) * program.width / 60)
            if (program.regexp.search(data) is not None) != wanted:
                return False
        return True


def compile_pattern(source: str, budget: StepBudget) -> Pattern:
    """The cost is charged whether or not the pattern is in the cache, so that the cache changes no verdict."""
    if len(source) > _LONGEST:
        raise Unsupported(f"a pattern may have at most {_LONGEST:,} characters")
    # RE2 reads a table for each Unicode class, and goes through every class to make it ignore case.
    tables = source.count(r"\p") + source.count(r"\P")
    folded = tables + source.count("[") + source.count("\\") if re.search(r"\(\?[msU]*+i", source) else 0
    # Its time also grows with the square of the optional parts in a row, and `{0,1000}` is a thousand of them.
    counts = re.findall(r"\{\d*,(\d{1,4})\}", source)
    optional = source.count("?") + sum(min(int(count), _MOST_REPEATS) for count in counts)
    budget.spend(100 + 3 * len(source) + 300 * tables + 1000 * folded + optional**2 / 400)
    parts = []
    for tokens, wanted in _split(_TOKEN.findall(source)):
        program = _compiled(tuple(tokens))
        budget.spend(100 + program.size)
        parts.append((program, wanted))
    return Pattern(parts)


def _split(tokens: list[str]) -> Iterator[tuple[list[str], bool]]:
    """RE2 has no lookahead. But each one at the start, as in `^(?=.*[0-9])(?!admin)`, can be a pattern of its own."""
    depths = list(accumulate(int(_opens_group(token)) - (token == ")") for token in tokens))
    start = 1
    if tokens[:1] == ["^"] and ("|", 0) not in zip(tokens, depths, strict=True) and depths[-1] == 0:
        while tokens[start : start + 1] in (["(?="], ["(?!"]):
            end = depths.index(0, start) + 1
            if "".join(tokens[end : end + 1]).startswith(("?", "*", "+", "{")):
                break
            yield ["^", "(?:", *tokens[start + 1 : end]], tokens[start] == "(?="
            start = end
    yield tokens[:1] + tokens[start:], True


def _opens_group(token: str) -> bool:
    return token.startswith("(") and not token.endswith(")")


@lru_cache(maxsize=_MOST_KEPT)
def _compiled(tokens: tuple[str, ...]) -> _Program:
    options = re2.Options()
    options.max_mem, options.log_errors, options.never_capture = _MEMORY_BYTES, False, True
    try:
        program = re2.compile("".join(map(_translated, tokens)).encode(), options)
    except re2.error as error:
        reason = error.args[0].decode(errors="replace").partition(":")[0]
        if "too large" in reason or "repetition size" in reason:
            raise Unsupported(
                f"the pattern is too large: a part may repeat at most {_MOST_REPEATS:,} times, and a Unicode class "
                "about 100 times; use minLength and maxLength to limit the length"
            ) from None
        raise Unusable(f"the pattern is not a regular expression: {reason}") from None
    # The library would keep the program in a cache of its own, too.
    re2.purge()
    return _Program(program, _width(tokens), program.programsize)


def _translated(token: str) -> str:
    if token in ("(?=", "(?!", "(?<=", "(?<!"):
        raise Unsupported(
            "a pattern cannot look behind, and can look ahead only right after a leading ^; "
            "combine several patterns with allOf and not instead"
        )
    if token == "(?P=" or re.fullmatch(r"\\[1-9k]", token):
        raise Unsupported("a pattern cannot refer back to a group, since that can take unbounded time")
    if token in _WHOLE_TOKENS:
        return _WHOLE_TOKENS[token]
    if token.startswith("["):
        return "[" + _IN_CLASS.sub(lambda part: _CLASS_PARTS.get(part[0]) or _escape(part[0]), token[1:])
    if token.startswith("{,"):
        return "{0" + token[1:]
    return _escape(token) if token.startswith("\\") else token


def _escape(token: str) -> str:
    letter, rest = token[1:2], token[2:].strip("{}")
    if letter in ("p", "P") and rest:
        name = rest.rpartition("=")[2]
        return rf"\{letter}{{{_CATEGORIES.get(name, name)}}}"
    if letter == "u" and "\\" in rest:
        return bytes.fromhex(rest.replace(r"\u", "")).decode("utf-16-be")
    if letter in ("u", "U") and rest:
        return rf"\x{{{rest}}}"
    if letter == "c" and rest:
        return rf"\x{ord(rest) % 32:02x}"
    if letter in ("C", "Q"):
        # These mean something to RE2 alone.
        raise Unusable("the pattern is not a regular expression: invalid escape sequence")
    return token if letter.isascii() else letter


def _width(tokens: tuple[str, ...]) -> int:
    """An upper estimate of the places in the pattern that a match can be at together. Each costs time for every byte.

    A counted repeat multiplies the places, unless it can only begin at one offset, as in `^id-[a-z]{1,64}`.
    """
    totals, last = [0], 0
    one_offset = tokens[:1] == ("^",) and "|" not in tokens
    for token in tokens:
        if token.startswith("("):
            one_offset = False
            if _opens_group(token):
                totals.append(0)
        elif token == ")":
            last = totals.pop()
            totals[-1] += last
        elif token.startswith("{") and len(token) > 1:
            if not one_offset:
                times = max(1, *map(int, re.findall(r"\d+", token)))
                totals[-1] += last * (times - 1)
                last *= times
            one_offset &= "," not in token
        elif token in ("*", "+", "?"):
            one_offset = False
        else:
            # A class is a list of byte ranges that are tried in turn, and a Unicode class is a long one.
            last = 6 if r"\p" in token.lower() else 1 + len(token) // 16
            totals[-1] += last
    return max(1, totals[0])
