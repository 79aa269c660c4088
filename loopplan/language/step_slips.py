"""Finds what is valid YAML of the right type in a step, but cannot be what its author meant."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any

from loopplan.language.diagnostics import CompileError, Path
from loopplan.language.draft import Draft
from loopplan.language.step_syntax import ACTIONS, keys_with_values
from loopplan.language.steps.base import Node
from loopplan.language.steps.notify import NotifyNode
from loopplan.language.steps.registry import NODE_TYPES
from loopplan.language.steps.wait import WaitNode
from loopplan.language.values import Environment

_READS_DATA = re.compile(r"(?<![\w./-])(?:input|output|plan|run|state|steps|item)\.\w|^(?:item|index)$")
_PATH = re.compile(r"(input|state|steps)\.([\w-]+)[\w.]*+")
_AFTER_DOLLAR = re.compile(r"\$(\{\{[^{}]*\}\})")


def report_empty_keys(written: Any, draft: Draft, at: Path) -> bool:
    """YAML reads a key with no value as null, which would pass for a key that was left out. Says if there is one."""
    empty = list(_empty_keys(written)) if isinstance(written, dict) else []
    for path in empty:
        what = f'"{path[-1]}"' if isinstance(path[-1], str) else f'an item of "{path[-2]}"'
        mistake = CompileError("field.invalid", f"{what} has no value", "give it one, or remove it")
        draft.source.report((*at, *path), mistake, at_key=True)
    return bool(empty)


def _empty_keys(step: dict[str, Any]) -> Iterator[Path]:
    for key, value in step.items():
        if value is None and key != "return" and key not in ACTIONS:
            yield (key,)
        elif key in ACTIONS and key != "setVariable" and isinstance(value, dict):
            lists = keys_with_values(NODE_TYPES[ACTIONS[key]])
            for name, inner in value.items():
                if inner is None:
                    yield key, name
                elif lists.get(name) and isinstance(inner, list):
                    yield from ((key, name, index) for index, item in enumerate(inner) if item is None)


def check_action(node: Node, environment: Environment, draft: Draft, at: Path) -> None:
    """A graph accepts these, and must go on doing so."""
    if isinstance(node, NotifyNode) and node.notify.to.value == []:
        draft.report((*at, "notify", "to"), "field.invalid", '"to" names nobody', "name a member, or remove the step")
    if not isinstance(node, WaitNode):
        return
    if node.wait.retry:
        draft.report((*at, "wait", "retry"), "field.invalid", "a `wait` has nothing to retry", "remove `retry`")
    with suppress(CompileError):
        if environment.type_of(node.wait.until).type == "date":
            date = node.wait.until.ref or node.wait.until.expr
            hint = f'add a time of day and a zone, as in "{{{{ {date} }}}}T09:00:00Z"'
            draft.report((*at, "wait", "until"), "type.mismatch", "a date does not say when the wait ends", hint)


def check_literals(step: dict[str, Any], step_ids: Collection[str], draft: Draft, at: Path) -> None:
    """Warn of a literal that looks like a way to read data, and refuse a placeholder in a key."""
    names = {"input": draft.input or (), "state": draft.state or (), "steps": step_ids}

    def check(value: Any, path: Path) -> None:
        if slip := _placeholder_meant(value, names):
            mistake = CompileError("value.literal", *slip)
            draft.source.report(path, mistake, severity="warning")
        elif isinstance(value, list):
            for index, item in enumerate(value):
                check(item, (*path, index))
        elif isinstance(value, dict):
            for key, inner in value.items():
                if "{{" in key:
                    hint = 'build the whole object in one expression, as in "{{ {input.name: 1} }}"'
                    mistake = CompileError("field.invalid", "a key cannot have a placeholder", hint)
                    draft.source.report((*path, key), mistake, at_key=True)
                check(inner, (*path, key))

    for key, value in step.items():
        if key in ("with", "return", "reply", *ACTIONS) and isinstance(value, dict):
            for name, inner in value.items():
                if (key, name) != ("waitForState", "when"):
                    check(inner, (*at, key, name))
        elif key in ("result", "wait"):
            check(value, (*at, key))


def _placeholder_meant(value: Any, names: dict[str, Collection[str]]) -> tuple[str, str] | None:
    """A message and a hint. Other systems have keys named `ref` too, and a price may follow a dollar sign."""
    if isinstance(value, dict) and len(value) == 1:
        source = value.get("ref") or value.get("expr")
        if isinstance(source, str) and "{{" not in source and _READS_DATA.search(source):
            return "in steps, `ref` and `expr` are plain keys, so this reads nothing", f'write "{{{{ {source} }}}}"'
    elif isinstance(value, str):
        if found := _AFTER_DOLLAR.fullmatch(value):
            hint = f"leave the $ out. If it is meant, write \"{{{{ '$' }}}}{found[1]}\""
            return "this is text that begins with a dollar sign", hint
        if (found := _PATH.fullmatch(value)) and found[2] in names[found[1]]:
            return "this is plain text, so it reads nothing", f'write "{{{{ {value} }}}}"'
    return None
