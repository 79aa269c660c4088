"""What differs between two versions of a plan."""

import json
from contextlib import suppress
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Literal

from loopplan.language.plan import Plan

_WRITTEN_KEYS = {"when", "timeout", "remind", "escalate", "given", "inside"}
_CONTEXT = 3
_MOST_MATCHED = 1500
"""Matching lines takes more than quadratic time, so a longer changed stretch is shown as replaced altogether."""
_MOST_INDENTED = 200_000


@dataclass(frozen=True, slots=True)
class DiffLine:
    kind: Literal["same", "removed", "added", "gap"]
    text: str = ""
    number: int | None = None
    """In the newer text, or in the older one if it was removed."""


@dataclass(frozen=True)
class NodeChanges:
    added: list[str]
    removed: list[str]
    changed: list[str]


def node_changes(old: Plan, new: Plan) -> NodeChanges:
    def written(plan: Plan) -> dict[str, object]:
        steps = plan.steps or {}
        own = (name for name in plan.nodes if name not in steps or not steps[name].is_implicit)
        if steps:
            return {name: (plan.nodes[name], steps[name].model_dump(include=_WRITTEN_KEYS)) for name in own}
        return {name: (plan.nodes[name], plan.routes.get(name)) for name in own}

    before, after = written(old), written(new)
    return NodeChanges(
        added=[name for name in after if name not in before],
        removed=[name for name in before if name not in after],
        changed=[name for name in after if name in before and before[name] != after[name]],
    )


def diff(old_source: str, new_source: str) -> list[DiffLine]:
    """The changed lines with a few around them. It is empty if the texts are the same."""
    old, new = _lines(old_source), _lines(new_source)
    first = _common_start(old, new)
    last = _common_start(old[first:][::-1], new[first:][::-1])
    before, after = old[first : len(old) - last], new[first : len(new) - last]
    if not (before or after):
        return []
    blocks = SequenceMatcher(None, before, after).get_matching_blocks()[:-1] if _can_match(before, after) else []
    same = [(0, 0, first), *((first + i, first + j, size) for i, j, size in blocks)]
    same.append((len(old) - last, len(new) - last, last))
    lines, old_at, new_at = list[DiffLine](), 0, 0
    for place, (i, j, size) in enumerate(same):
        lines += (DiffLine("removed", old[at], at + 1) for at in range(old_at, i))
        lines += (DiffLine("added", new[at], at + 1) for at in range(new_at, j))
        head, tail = _CONTEXT * (place > 0), _CONTEXT * (place < len(same) - 1)
        for at in range(size):
            if at < head or at >= size - tail:
                lines.append(DiffLine("same", new[j + at], j + at + 1))
            elif at == head:
                lines.append(DiffLine("gap"))
        old_at, new_at = i + size, j + size
    return lines


def _can_match(old: list[str], new: list[str]) -> bool:
    return max(len(old), len(new)) <= _MOST_MATCHED


def _common_start(old: list[str], new: list[str]) -> int:
    pairs = enumerate(zip(old, new, strict=False))
    return next((at for at, (one, other) in pairs if one != other), min(len(old), len(new)))


def _lines(source: str) -> list[str]:
    """A program sends its plan as JSON on one line, in which nobody would find the change."""
    if "\n" not in source.strip() and len(source) <= _MOST_INDENTED:
        with suppress(ValueError):
            source = json.dumps(json.loads(source), indent=2, ensure_ascii=False)
    return source.splitlines()
