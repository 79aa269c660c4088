"""Paths, the patterns that match them and the templates that make them. Pure.

Each `check_*` function returns the text with its leading slash, or raises ValueError with the cause.
"""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import takewhile
from typing import Annotated

from pydantic import AfterValidator

from loopplan.base.errors import ApiError

PATH_LENGTH = 2048
SEGMENT_LENGTH = 256
SEGMENTS = 64
ONE, ANY = "*", "**"

_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_PLACEHOLDER = re.compile(r"\{(\w+)\}")


def segments(path: str) -> list[str]:
    return path.removeprefix("/").split("/")


def namespace(path: str) -> str:
    return "/" + "/".join(segments(path)[:2])


def task_id(path: str) -> str | None:
    parts = segments(path)
    return parts[1] if parts[0] == "tasks" and len(parts) > 1 else None


def owner(path: str) -> str | None:
    """The one agent that may write at this path, if it is in an agent's folder."""
    match segments(path):
        case ["tasks", _, "agents", agent, *_]:
            return agent
    return None


def check_segment(text: str) -> str:
    """For text that is to become one segment of a path, such as a task's id."""
    if text in ("", ".", ".."):
        raise ValueError('a path cannot have an empty, "." or ".." segment')
    if len(text) > SEGMENT_LENGTH:
        raise ValueError(f"a segment of a path may have at most {SEGMENT_LENGTH} characters")
    if "/" in text or _UNPRINTABLE.search(text):
        raise ValueError("a segment of a path cannot hold a slash or a control character")
    if text in (ONE, ANY):
        raise ValueError(f'"{text}" belongs in a pattern, not in a path')
    return text


def check_path(text: str) -> str:
    return _checked(text, check_segment)


def check_prefix(text: str) -> str:
    """A path that may end in a slash. The root is the empty text."""
    return "" if text in ("", "/") else check_path(text.removesuffix("/"))


def check_pattern(text: str) -> str:
    def check(part: str) -> None:
        if part in (ONE, ANY):
            return
        if "*" in part or _PLACEHOLDER.search(part):
            raise ValueError(f'a pattern has "*" for one whole segment and "**" for any number, not "{part[:64]}"')
        check_segment(part)

    return _checked(text, check)


def check_template(text: str, names: Collection[str] | None = None) -> str:
    """With `names`, only those placeholders are allowed."""

    def check(part: str) -> None:
        name = _name(check_segment(part))
        if name is None and ("{" in part or "}" in part):
            raise ValueError(f'a placeholder is a whole segment, such as {{taskId}}, not "{part[:64]}"')
        if name is not None and names is not None and name not in names:
            raise ValueError(f"{part} has no value here; use {', '.join(f'{{{known}}}' for known in sorted(names))}")

    return _checked(text, check)


def _checked(text: str, check: Callable[[str], object]) -> str:
    path = "/" + text.removeprefix("/")
    if len(path) > PATH_LENGTH or path.count("/") > SEGMENTS:
        raise ValueError(f"a path may have at most {PATH_LENGTH} characters and {SEGMENTS} segments")
    for part in segments(path):
        check(part)
    return path


def valid(text: str, check: Callable[[str], str] = check_path) -> str:
    """The checked path, or the refusal that a user sees."""
    try:
        return check(text)
    except ValueError as error:
        raise ApiError(422, "state.path_invalid", str(error)) from None


Segment = Annotated[str, AfterValidator(check_segment)]
Pattern = Annotated[str, AfterValidator(check_pattern)]
Template = Annotated[str, AfterValidator(lambda text: check_template(text))]


def overlap(pattern: str, other: str) -> bool:
    """Whether some path matches both patterns. A path is the pattern that matches only itself."""
    return _meet(segments(pattern), segments(other))


matches = overlap


def _meet(left: Sequence[str], right: Sequence[str]) -> bool:
    # A search over pairs of positions: a regular expression would backtrack without bound on many "**".
    seen: set[tuple[int, int]] = set()
    waiting = [(0, 0)]
    while waiting:
        if (place := waiting.pop()) in seen:
            continue
        seen.add(place)
        i, j = place
        a = left[i] if i < len(left) else None
        b = right[j] if j < len(right) else None
        if a is None and b is None:
            return True
        if ANY in (a, b):
            waiting += [step for step, part in (((i + 1, j), a), ((i, j + 1), b)) if part is not None]
        elif a is not None and b is not None and (a == b or ONE in (a, b)):
            waiting.append((i + 1, j + 1))
    return False


def stem(pattern: str) -> str:
    """The segments before a pattern's first wildcard. The root is the empty text."""
    return "".join(f"/{part}" for part in takewhile(lambda part: part not in (ONE, ANY), segments(pattern)))


def placeholders(template: str) -> list[str]:
    return [name for part in segments(template) if (name := _name(part))]


def as_pattern(template: str) -> str:
    return "/" + "/".join(ONE if _name(part) else part for part in segments(template))


def bind(template: str, path: str) -> dict[str, str]:
    """The placeholders' values in a path; none if the path does not fit the template."""
    if not matches(as_pattern(template), path):
        return {}
    pairs = zip(segments(template), segments(path), strict=True)
    return {name: value for part, value in pairs if (name := _name(part))}


def fill(template: str, values: Mapping[str, str]) -> str:
    """The path with these values, each of which stays one segment. Raises ValueError."""
    if missing := [name for name in placeholders(template) if name not in values]:
        raise ValueError(f"nothing gives {{{missing[0]}}} in {template} a value")
    return check_path(
        "/".join(check_segment(values[name]) if (name := _name(part)) else part for part in segments(template))
    )


def _name(part: str) -> str | None:
    found = _PLACEHOLDER.fullmatch(part)
    return found[1] if found else None
