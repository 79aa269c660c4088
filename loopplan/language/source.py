"""Reads YAML 1.2 or JSON into JSON values that remember their lines and columns.

ruamel.yaml only parses. Values are built here from its events, so that text never turns into a date, an alias can
neither loop nor explode, and a limit stops the reading at the place where it is passed.
"""

import math
import re
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from ruamel.yaml import events
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.reader import ReaderError

from loopplan.base import limits
from loopplan.language import yaml_events
from loopplan.language.diagnostics import CompileError, Diagnostic, Path, format_path

Position = tuple[int, int]

MOST_DIAGNOSTICS = 1000
_QUOTE_IT = 'text that starts with {{ or holds ": " needs quotes: "{{ input.name }}"'
_HINTS_BY_LINE = {
    r"\b(if|until|when): +\$?\{\{": "a test is a bare expression: leave the {{ and }} out",
    r": +\[\w+\??\]\?": 'an optional list needs quotes: "[string]?"',
}
_WORDS = {"": None, "~": None} | {
    spelling: value
    for word, value in (("null", None), ("true", True), ("false", False))
    for spelling in (word, word.title(), word.upper())
}
_INTEGER = re.compile(r"[-+]?[0-9]+|0o[0-7]+|0x[0-9a-fA-F]+")
_FLOAT = re.compile(r"[-+]?((\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?|\.(inf|Inf|INF))|\.(nan|NaN|NAN)")
# ruamel.yaml breaks lines at three characters that are plain text in YAML 1.2, so it is shown noncharacters instead.
_HIDE_BREAKS = str.maketrans("\x85\u2028\u2029", "\ufdd0\ufdd1\ufdd2")
_SHOW_BREAKS = {hidden: shown for shown, hidden in _HIDE_BREAKS.items()}
_KNOWN_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "null", "map", "seq")}


@dataclass
class Source:
    """One document, and the diagnostics that have been found in it."""

    value: Any = None
    start: Position = (1, 1)
    lines: tuple[int, int | None] = (1, None)
    """The first and last of its lines, in a file of several documents."""
    diagnostics: list[Diagnostic] = field(default_factory=list)
    readable: bool = True
    positions: dict[int, dict[str | int, tuple[Position, Position]]] = field(default_factory=dict)
    """For each object and array, by identity: where each key and each value begins."""
    reword: Callable[[Path, CompileError], CompileError] | None = None
    """Gives a mistake better words, for the syntax that the document is in."""

    def in_order(self) -> list[Diagnostic]:
        kept = sorted(self.diagnostics, key=lambda found: (found.severity, found.line))[:MOST_DIAGNOSTICS]
        return sorted(kept, key=lambda found: (found.line, found.column))

    def report(
        self,
        path: Path,
        mistake: CompileError,
        *,
        at_key: bool = False,
        severity: Literal["error", "warning"] = "error",
    ) -> None:
        """Note a mistake at a path, or at the nearest place above it that exists."""
        path = (*path, *mistake.below)
        if self.reword and len(self.diagnostics) < MOST_DIAGNOSTICS:
            mistake = self.reword(path, mistake)
        self.diagnostics.append(_diagnostic(mistake, self.position(path, at_key=at_key), format_path(path), severity))

    def position(self, path: Path, *, at_key: bool = False) -> Position:
        (line, column), value = self.start, self.value
        for index, part in enumerate(path):
            if not (found := self.positions.get(id(value), {}).get(part)):
                break
            value = value[part]
            on_key = isinstance(value, dict | list) or (at_key and index == len(path) - 1)
            line, column = found[0 if on_key else 1]
        return line, column


def _diagnostic(
    mistake: CompileError, at: Position, path: str = "", severity: Literal["error", "warning"] = "error"
) -> Diagnostic:
    message, hint = mistake.message[:1000], mistake.hint and mistake.hint[:1000]
    return Diagnostic(
        severity=severity, code=mistake.code, message=message, hint=hint, path=path, line=at[0], column=at[1]
    )


class _Unreadable(Exception):
    def __init__(self, at: Position, message: str, hint: str | None = None) -> None:
        self.diagnostic = _diagnostic(CompileError("yaml.invalid", message, hint), at)


def read_all(content: bytes) -> list[Source]:
    """The documents in a file, less the empty ones. If reading stops, the last is not `readable` and says why."""
    sources: list[Source] = []
    text = ""
    try:
        text = _decode(content)
        with warnings.catch_warnings(action="ignore"):
            stream = _events(text)
            for event in stream:
                if isinstance(event, events.DocumentStartEvent):
                    source = _Builder(stream).document()
                    if source.value is None:
                        continue
                    if sources:
                        line = _start(event)[0]
                        sources[-1].lines, source.lines = (sources[-1].lines[0], line - 1), (line, None)
                    sources.append(source)
    except _Unreadable as error:
        sources.append(Source(diagnostics=[_with_hint(error.diagnostic, text)], readable=False))
    return sources


def _with_hint(found: Diagnostic, text: str) -> Diagnostic:
    """A hint for what is written at the place where the reading stopped, if it is a common slip."""
    line = "".join(text.split("\n")[found.line - 1 : found.line])
    nearby = line[max(found.column - 30, 0) : found.column + 2]
    hint = next((hint for pattern, hint in _HINTS_BY_LINE.items() if re.search(pattern, nearby)), found.hint)
    return found.model_copy(update={"hint": hint})


def read_one(content: bytes) -> Source:
    first, *others = read_all(content) or [Source()]
    if not others or not others[-1].readable:
        return others[-1] if others else first
    mistake = CompileError("yaml.invalid", "there is a second document here, and only one is expected")
    return Source(diagnostics=[_diagnostic(mistake, others[0].start)], readable=False)


def _decode(content: bytes) -> str:
    if len(content) > limits.SOURCE_BYTES:
        raise _Unreadable((1, 1), "the source is larger than the limit of 1 MiB")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        at = _position_of(error.object[: error.start].decode())
        raise _Unreadable(at, "the file is not UTF-8 text", "save it with the encoding UTF-8") from None


def _position_of(text_before: str) -> Position:
    return text_before.count("\n") + 1, len(text_before) - text_before.rfind("\n")


def _events(text: str) -> Iterator[Any]:
    try:
        yield from yaml_events.parse(text.translate(_HIDE_BREAKS))
    except MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        line = "".join(text.split("\n")[mark.line : mark.line + 1])
        nearby = "".join(text.split("\n")[max(mark.line - 1, 0) : mark.line + 1])
        hint = "indent with spaces, not tabs" if "\t" in line else _QUOTE_IT if "{{" in line else None
        if ":\xa0" in nearby or line.startswith("\xa0"):
            hint = "this line or the one before has a no-break space (U+00A0); replace it with a plain space"
        message = ": ".join(part for part in (error.context, error.problem) if part)
        raise _Unreadable((mark.line + 1, mark.column + 1), message, hint) from None
    except ReaderError as error:
        message = f"YAML does not allow the character U+{error.character:04X}"
        raise _Unreadable(_position_of(text[: error.position]), message, "save it as UTF-8 text") from None
    # ruamel.yaml lets these out for an unknown %YAML version and for an escape beyond Unicode.
    except (YAMLError, AssertionError, ValueError, OverflowError) as error:
        raise _Unreadable((1, 1), f"the file cannot be read as YAML 1.2: {error}") from None


def _start(event: Any) -> Position:
    return event.start_mark.line + 1, event.start_mark.column + 1


class _Builder:
    def __init__(self, stream: Iterator[Any]) -> None:
        self._stream = stream
        self._source = Source()
        self._anchors: dict[str, tuple[Any, int, int]] = {}
        self._weight = 0
        self._deepest = 0

    def document(self) -> Source:
        event = next(self._stream)
        self._source.start = _start(event)
        self._source.value = self._value(event, 0)
        return self._source

    def _value(self, event: Any, depth: int) -> Any:
        if isinstance(event, events.AliasEvent):
            if event.anchor not in self._anchors:
                raise _Unreadable(_start(event), f"*{event.anchor} names no anchor that is complete before it")
            value, weight, height = self._anchors[event.anchor]
            self._grow(event, weight, depth + height)
            return value
        if event.tag and event.tag not in _KNOWN_TAGS:
            raise _Unreadable(_start(event), f"the tag {event.tag} is not supported", "quote text that starts with !")
        weight_before, deepest_before, self._deepest = self._weight, self._deepest, depth
        if isinstance(event, events.ScalarEvent):
            self._grow(event, len(event.value) + 1, depth)
            value = _scalar(event)
        else:
            self._grow(event, 1, depth + 1)
            value = (self._object if isinstance(event, events.MappingStartEvent) else self._array)(depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = value, self._weight - weight_before, self._deepest - depth
        self._deepest = max(self._deepest, deepest_before)
        return value

    def _grow(self, event: Any, weight: int, depth: int) -> None:
        self._weight += weight
        self._deepest = max(self._deepest, depth)
        if depth > limits.NESTING:
            raise _Unreadable(_start(event), f"the document is nested deeper than the limit of {limits.NESTING} levels")
        if self._weight > 2 * limits.SOURCE_BYTES:
            raise _Unreadable(_start(event), "with its aliases written out, the document passes the limit of 1 MiB")

    def _array(self, depth: int) -> list[Any]:
        items: list[Any] = []
        positions = self._source.positions[id(items)] = {}
        while not isinstance(event := next(self._stream), events.SequenceEndEvent):
            positions[len(items)] = _start(event), _start(event)
            items.append(self._value(event, depth))
        return items

    def _object(self, depth: int) -> dict[str, Any]:
        entries: dict[str, Any] = {}
        positions = self._source.positions[id(entries)] = {}
        written = set()
        while not isinstance(key_event := next(self._stream), events.MappingEndEvent):
            if not isinstance(key_event, events.ScalarEvent):
                raise _Unreadable(_start(key_event), "a key must be plain text", _QUOTE_IT)
            key, event = _text(key_event), next(self._stream)
            self._grow(key_event, len(key), depth)
            value = self._value(event, depth)
            if key in written:
                mistake = CompileError("yaml.invalid", f'the key "{key}" appears twice', "keep one of the two")
                self._source.diagnostics.append(_diagnostic(mistake, _start(key_event)))
            written.add(key)
            merged = value if isinstance(value, list) else [value]
            if key == "<<" and not key_event.style and all(isinstance(other, dict) for other in merged):
                added = {k: v for other in reversed(merged) for k, v in other.items() if k not in entries}
            else:
                added = {key: value}
            entries.update(added)
            positions.update(dict.fromkeys(added, (_start(key_event), _start(event))))
        return entries


def _text(event: Any) -> str:
    if event.value.isascii():
        return str(event.value)
    try:
        # JSON writes an emoji as two escapes, which arrive here as two halves.
        return str(event.value.translate(_SHOW_BREAKS).encode("utf-16", "surrogatepass").decode("utf-16"))
    except UnicodeDecodeError:
        raise _Unreadable(_start(event), "the text holds half of a surrogate pair") from None


def _scalar(event: Any) -> Any:
    text = _text(event)
    if event.tag.endswith(":str") if event.tag else event.style:
        return text
    if text in _WORDS:
        return _WORDS[text]
    try:
        if _INTEGER.fullmatch(text) and len(text) <= 1000:
            return int(text, 0 if text[1:2] in ("o", "x") else 10)
        if not _FLOAT.fullmatch(text):
            return text
        if math.isfinite(number := float(text)):
            return number
    except ValueError:
        pass
    raise _Unreadable(_start(event), f"JSON cannot hold the number {text[:40]}", "quote it if it is text")
