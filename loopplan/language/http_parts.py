"""Turns a plan's values into the parts of an HTTP request, so that no value can add a segment, a query or a header."""

import re
from typing import Any
from urllib.parse import quote, unquote

from loopplan.base import jsontext
from loopplan.language.evaluation import EvaluationFailed

HEADER_NAME_PATTERN = r"^[A-Za-z0-9_!#$%&'*+.^`|~-]+$"
RESERVED_HEADERS = ("host", "idempotency-key", "content-length", "transfer-encoding", "connection", "upgrade", "expect")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
_LONE_PERCENT = re.compile(r"%(?![0-9A-Fa-f]{2})")

Pairs = list[tuple[str, str]]


def path_segment(name: str, text: str) -> str:
    if text in ("", ".", ".."):
        raise EvaluationFailed(f'"{name}" is empty, ".", "..", a list or an object, so it cannot go into a path')
    return quote(text, safe="")


def checked_path(text: str) -> str:
    """The path as it is sent. What its placeholders filled in has been encoded already. Raises ValueError."""
    if re.match(r"//|[A-Za-z][A-Za-z0-9+.-]*://", text):
        raise ValueError("a path is relative to the connection's baseUrl, and cannot name a host")
    if "#" in text:
        raise ValueError("a path cannot have a fragment; write %23 for the character #")
    if {".", ".."} & {unquote(part) for part in text.partition("?")[0].split("/")}:
        raise ValueError('a path cannot have a "." or ".." segment')
    return quote(_LONE_PERCENT.sub("%25", text), safe="/?%:@!$&'()*+,;=")


def pairs(value: Any, key: str) -> Pairs:
    """An object as names and texts. A list repeats its name, and null leaves it out. Raises ValueError."""
    if not isinstance(value, dict | None):
        raise ValueError(f"`{key}` must be an object")
    found = []
    for name, given in (value or {}).items():
        for item in given if isinstance(given, list) else [given]:
            if isinstance(item, dict | list):
                raise ValueError(f'"{name[:128]}" in `{key}` must be text, a number, a boolean or a list of those')
            if item is not None:
                found.append((name, item if isinstance(item, str) else jsontext.dumps(item)))
    return found


def header_pairs(value: Any, key: str = "headers") -> Pairs:
    found = pairs(value, key)
    for name, text in found:
        if not re.fullmatch(HEADER_NAME_PATTERN, name):
            raise ValueError(f'"{name[:128]}" is not the name of a header')
        if name.lower() in RESERVED_HEADERS:
            raise ValueError(f"a step cannot set the header {name}")
        if _CONTROL_CHARACTER.search(text):
            raise ValueError(f"the header {name} cannot hold a line break or another control character")
    return found
