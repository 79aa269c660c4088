"""Finds the `{{ CEL }}` placeholders in the text of a list of steps."""

import re

from loopplan.language.diagnostics import CompileError

_TOKEN = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|[{}]""", re.DOTALL)
_NAME = r"(?:\w|[^\s\x00-\x7f])++"
# A dash is a minus, but nothing can be subtracted from a step, so there it is part of the id.
_PATH = re.compile(rf"(?!\d|(?:true|false|null)$)(?:steps\.[\w-]++|{_NAME})(?:\.{_NAME})*+")


def split(text: str) -> list[str]:
    """The plain parts and the expressions in turn, beginning and ending with a plain part, which may be empty."""
    pieces, end = [], 0
    while (start := text.find("{{", end)) >= 0:
        pieces.append(text[end:start])
        end = _end_of_placeholder(text, start + 2)
        pieces.append(text[start + 2 : end - 2].strip())
    return [*pieces, text[end:]]


def _end_of_placeholder(text: str, start: int) -> int:
    """An expression may hold braces of its own, in a map or in a string."""
    depth = 0
    for token in _TOKEN.finditer(text, start):
        if token[0] == "}" and not depth and text.startswith("}}", token.start()):
            return token.start() + 2
        depth += (token[0] == "{") - (token[0] == "}" and depth > 0)
    raise CompileError("field.invalid", "a {{ is never closed", "close it with }}, or write {{ '{{' }} for the text")


def is_path(source: str) -> bool:
    """Unlike an expression, a plain path may name something optional, and then gives nothing if that is absent."""
    return bool(_PATH.fullmatch(source))
