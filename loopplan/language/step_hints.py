"""Better words for the mistakes that people often make in a list of steps.

The checks that find a mistake are shared with graphs, and know only that a type or a key is wrong. Each row here
recognises one habit by where the mistake is and what is written there, and says what to write instead.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice
from typing import Any

from loopplan.base import jsontext
from loopplan.language.diagnostics import CompileError, Path, format_path
from loopplan.language.step_syntax import ACTIONS, StepKeys, config_of
from loopplan.language.steps.registry import NODE_TYPES


@dataclass(frozen=True)
class _Row:
    """The first row whose patterns are all found applies. `<name>` in its words is a group of one of them."""

    hint: str
    message: str | None = None
    at: str = ""
    """The mistake's path."""
    written: str = ""
    """What is there, as `_sketch` gives it."""
    beside: str = ""
    """The object that it is in."""
    said: str = ""
    """The message and the hint that it has so far. A group named `step` must be the id of a step."""


_STEP = r"(?:^steps|\.(?:then|else|do|repeat)|\.(?:on|parallel)\.[\w-]+)\[\d+\]"
_TIME = rf"{_STEP}\.(?:timeout|wait|wait\.until|wait\.until\.value|wait\.timeout)$"
_TEST = rf"{_STEP}\.(?:if|until)$"
_LIST = rf"{_STEP}\.(?P<key>then|else|do|repeat|(?:on|parallel)\.[\w-]+)$"
_NO_TIME = "this is not an ISO 8601 duration"
_NO_STEP = "a step is an object, with a key that says what it does"
_NO_KEY, _NO_ACTION, _NO_OBJECT = "is not a key here", "does not say what", "must be an object"
_UNITS = {
    "PT<n>S": "s|secs?|seconds?",
    "PT<n>M": "m|mins?|minutes?",
    "PT<n>H": "h|hrs?|hours?",
    "P<n>D": "d|days?",
    "P<n>W": "w|weeks?",
}

# fmt: off
_ROWS = (
    # Times
    *(_Row(f"write {iso}", _NO_TIME, at=_TIME, written=rf'(?i)^"(?P<n>\d+) ?(?:{unit})"$')
      for iso, unit in _UNITS.items()),
    _Row("write PT<n>S for seconds, PT<n>M for minutes or P<n>D for days", _NO_TIME,
         at=_TIME, written=r'^"?(?P<n>\d+)"?$'),
    _Row("add a time of day and a zone, as in <date>T09:00:00Z", "a date does not say when the wait ends",
         at=_TIME, written=r'^"(?P<date>\d{4}-\d\d-\d\d)"$', said="RFC 3339"),
    # The shape of a step
    _Row("write `continue: true`", _NO_STEP, at=rf"{_STEP}$", written='^"continue"$'),
    _Row("write it as in `fail: CODE` or `wait: PT5M`", _NO_STEP, at=rf"{_STEP}$", said=_NO_OBJECT),
    _Row("it is a list of steps: put a dash before each, as in `- fail: CODE` or `- continue: true`",
         at=_LIST, said="must be an array"),
    _Row("remove the dash before `else`, so that it is a key of the step that has `if` and `then`",
         "`else` is not a step of its own", written=r"^\{else\}$", said=_NO_ACTION),
    _Row("write `then` in place of `do`, which goes with `forEach`", "`if` does not go with `do`",
         written=r"^(?=.*\bif\b).*\bdo\b", said=_NO_ACTION),
    _Row("write `id` to name a step, or `description` to describe it", at=rf"{_STEP}\.name$", said=_NO_KEY),
    _Row("give each branch a name and a list of steps, as in parallel: {first: [STEP], second: [STEP]}",
         at=rf"{_STEP}\.parallel$", said=_NO_OBJECT),
    _Row('give each value a name, as in <key>: {NAME: "{{ input.NAME }}"}',
         at=rf"{_STEP}\.(?P<key>return|with)$", said=_NO_OBJECT),
    _Row("write retry: {maxAttempts: <n>, backoff: PT10S}", at=r"\.retry$", written=r"^(?P<n>\d+)$", said=_NO_OBJECT),
    _Row("write reply: {text: <text>}", at=rf"{_STEP}\.reply$", written='^(?P<text>".*")$', said=_NO_OBJECT),
    # Values and expressions
    _Row('write a test such as input.amount > 100, or "<word>" in quotes for one that never changes',
         "a test is a CEL expression, which is text", at=_TEST, written="^(?P<word>true|false)$"),
    _Row("leave the ${{ and }} out", "a test is a bare expression", at=_TEST, written=r'^"\$\{\{'),
    _Row('`value`, `ref` and `expr` belong to graphs: in steps, write a literal as it is, or "{{ input.NAME }}"',
         written=r"^\{(?:ref|expr|value)\}$", said="(?:got|not) object"),
    _Row('to read it, write "{{ <path> }}"',
         written=r'^"(?P<path>(?:input|state|steps|item)\.[\w.-]+)"$', said=r"expected \w+, got string"),
    _Row("CEL has no filters: call a function, as in input.name.upperAscii(). For `or`, write ||",
         written=r"\{\{.*[^|]\| ?[a-z]", said=r'but found "\|"'),
    _Row("read run.startedAt, or an approval's decidedAt: a replayed run must see the same time again",
         said='no function "now"|no path starts with "now"'),
    _Row("a response is under `body`: write <output>.body.<name>",
         said=r'^"(?P<output>steps\.[\w-]+)" has no "(?P<name>[^"]+)" .*are status, headers, body'),
    _Row("write steps.<step>", said=r'^no path starts with "(?P<step>[\w-]+)"'),
    _Row("a step reads only those before it, in its own branch. To read the steps inside a `forEach`, give it a "
         "`result`, and read its `results`", 'the step "<step>" cannot be read here',
         said=r'^"steps" has no "(?P<step>[\w-]+)"'),
)
# fmt: on


@cache
def _rows() -> list[_Row]:
    """The rows above, and those for a key that is indented one level too much or too little."""
    modifiers = "|".join(field.alias or name for name, field in StepKeys.model_fields.items())
    rows = [
        *_ROWS,
        _Row(
            "move `<key>` out of `<action>`, so that it is beside it, at the same indentation",
            at=rf"{_STEP}\.(?P<action>{'|'.join(ACTIONS)})\.(?P<key>{modifiers})$",
            said=_NO_KEY,
        ),
    ]
    for action, kind in ACTIONS.items():
        keys = "|".join(field.alias or name for name, field in config_of(NODE_TYPES[kind]).model_fields.items())
        hint = f"indent `<key>` further, so that it is inside `{action}`"
        rows.append(_Row(hint, at=rf"{_STEP}\.(?P<key>{keys})$", beside=rf"\b{action}\b", said=_NO_KEY))
    return rows


def reword(document: Any, step_ids: Collection[str], path: Path, mistake: CompileError) -> CompileError:
    around, written = None, document
    for part in path:
        if part not in (
            range(len(written)) if isinstance(written, list) else written if isinstance(written, dict) else ()
        ):
            break
        around, written = written, written[part]
    facts = {
        "at": format_path(path)[-500:],
        "said": str(mistake)[:500],
        "written": _sketch(written),
        "beside": _sketch(around),
    }
    for row in _rows():
        if (groups := _groups(row, facts)) is not None and ("step" not in groups or groups["step"] in step_ids):
            return replace(mistake, message=_fill(row.message, groups) or mistake.message, hint=_fill(row.hint, groups))
    return mistake


def _groups(row: _Row, facts: dict[str, str]) -> dict[str, str] | None:
    groups: dict[str, str] = {}
    for name, fact in facts.items():
        if not (found := re.search(getattr(row, name), fact)):
            return None
        groups |= found.groupdict()
    return groups


def _fill(words: str | None, groups: dict[str, str]) -> str | None:
    return words and re.sub(r"<(\w+)>", lambda found: groups[found[1]], words)


def _sketch(written: Any) -> str:
    """A scalar as JSON, an object as `{key, key}`, and a list as `[]`. It is short, however large the value."""
    if isinstance(written, dict):
        return "{" + ", ".join(islice(written, 20))[:200] + "}"
    return "[]" if isinstance(written, list) else jsontext.dumps(written[:200] if isinstance(written, str) else written)
