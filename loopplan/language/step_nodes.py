"""Turns one written step into its node."""

from functools import cache
from typing import Any

from loopplan.language.diagnostics import Path, suggest
from loopplan.language.draft import Draft
from loopplan.language.shape import parse
from loopplan.language.step_syntax import (
    ACTIONS,
    CONTROLS,
    NEEDED_KEYS,
    UNDO_ACTIONS,
    StepKeys,
    WrittenStep,
    config_of,
    keys_with_values,
)
from loopplan.language.steps.base import Node
from loopplan.language.steps.branches import Branches
from loopplan.language.steps.condition import Case, Condition
from loopplan.language.steps.end import End
from loopplan.language.steps.for_each import ForEach
from loopplan.language.steps.registry import NODE_TYPES
from loopplan.language.steps.repeat import Repeat
from loopplan.language.values import Value

_ON_ANY_STEP = ("id", "description", "if")
_TAKEN_NAMES = ("input", "state", "run", "steps", "index", "value", "true", "false", "null", "in")


def action_of(written: Any, draft: Draft, at: Path) -> str | None:
    """The key that says what a step does, if it has exactly one, and has the keys that this one needs."""
    if not isinstance(written, dict):
        return None
    found = [key for key in written if key in ACTIONS or key in CONTROLS]
    if len(found) > 1:
        message = f"a step does one thing, and this one has both `{found[0]}` and `{found[1]}`"
        draft.report((*at, found[1]), "field.invalid", message, "start a new step here, with a dash")
    elif not found and written.keys() <= _all_keys():
        hint = f"add one of {', '.join([*ACTIONS, *CONTROLS])}"
        draft.report(at, "field.missing", "this step does not say what it does", hint)
    if len(found) != 1:
        return None
    action = found[0]
    for key in written.keys() & _all_keys() - {action, *_ON_ANY_STEP, *_keys_of(action)}:
        owners = [f"`{one}`" for one in (*CONTROLS, *ACTIONS) if key in _keys_of(one)]
        hint = f"it goes with {', '.join(owners[:5])}{' and others' if owners[5:] else ''}"
        draft.report((*at, key), "field.invalid", f"`{key}` does not go with `{action}`", hint)
    missing = [key for key in NEEDED_KEYS.get(action, ()) if written.get(key) is None]
    for key in missing:
        draft.report((*at, key), "field.missing", f'`{action}` needs "{key}"', f'add "{key}" here')
    return None if missing else str(action)


@cache
def _all_keys() -> set[str | None]:
    return {field.alias for field in WrittenStep.model_fields.values()}


@cache
def _keys_of(action: str) -> tuple[str, ...]:
    if action in CONTROLS:
        return CONTROLS[action]
    node = NODE_TYPES[ACTIONS[action]]
    retries = "retry" in config_of(node).model_fields and action != "wait"
    own = ["remind", "escalate"] * (action == "requestApproval") + ["undo"] * (action in UNDO_ACTIONS)
    return ("on", *own, *["with"] * node.takes_with, *["retry"] * retries, *["timeout"] * (action != "setVariable"))


def build_node(name: str, action: str, keys: StepKeys, written: dict[str, Any], draft: Draft, at: Path) -> Node | None:
    if action in ACTIONS:
        node = NODE_TYPES[ACTIONS[action]]
        own = {"id": "step", "type": ACTIONS[action], action: _config(action, node, written[action], keys, draft, at)}
        parsed = parse(node, own, draft.source, at) if own[action] is not None else None
        return parsed and parsed.model_copy(update={"id": name, "description": keys.description})
    kind, config = _control(action, keys, written, draft, at)
    fields = {"id": name, "description": keys.description, "type": kind, kind: config}
    return NODE_TYPES[kind].model_construct(**fields)


def _config(action: str, node: type[Node], written: Any, keys: StepKeys, draft: Draft, at: Path) -> Any:
    """A node's config as a graph would have it, or None if it has been reported."""
    if action == "wait" and (isinstance(written, str) or (isinstance(written, dict) and "businessDays" in written)):
        written = {"until": written}
    if not (isinstance(written, dict) and written):
        example = "NAME: VALUE" if action == "setVariable" else ", ".join(_required_keys(node))
        draft.report((*at, action), "field.invalid", f"`{action}` must be an object", f"write {action}: {{{example}}}")
        return None
    if action == "setVariable":
        return {"assignments": [{"state": name, "value": Value.from_yaml(value)} for name, value in written.items()]}
    config = dict(written)
    for key, kind in keys_with_values(node).items():
        if (plain := config.get(key)) is None:
            continue
        if kind is Any:
            config[key] = Value.from_yaml(plain)
        elif kind == list[Any]:
            config[key] = list(map(Value.from_yaml, plain if isinstance(plain, list) else [plain]))
        elif isinstance(plain, dict):
            config[key] = {name: Value.from_yaml(value) for name, value in plain.items()}
    if keys.retry and "retry" in config:
        draft.report((*at, "retry"), "field.invalid", f"`{action}` has a `retry` inside it too", "keep one of the two")
    return config | ({"retry": keys.retry} if keys.retry and "retry" in _keys_of(action) else {})


def _required_keys(node: type[Node]) -> list[str]:
    return [f"{field.alias}: …" for field in config_of(node).model_fields.values() if field.is_required()]


def _control(action: str, keys: StepKeys, written: dict[str, Any], draft: Draft, at: Path) -> tuple[str, Any]:
    """The type and the config of the node for a step that has no action."""
    if action in ("then", "continue"):
        return "condition", Condition(cases=[Case(port="then", when=keys.if_ or ""), Case(port="else", when="true")])
    if action in ("return", "fail"):
        return "end", End(outcome="failed" if keys.fail else "succeeded", code=keys.fail or None, reply=keys.reply)
    if action == "repeat":
        return "repeat", Repeat(until=keys.until, max=keys.max)
    if action == "parallel":
        needed = {"all": len(keys.parallel), "any": 1}.get(keys.join, 0) if isinstance(keys.join, str) else keys.join
        if type(needed) is not int or needed < 1:
            draft.report(
                (*at, "join"),
                "field.invalid",
                "`join` is `all`, `any` or a count",
                suggest(str(keys.join), ["all", "any"], "words"),
            )
        return "branches", Branches(names=list(keys.parallel), needed=needed if type(needed) is int else 1)
    if keys.as_ in _TAKEN_NAMES:
        draft.report((*at, "as"), "field.invalid", f'"{keys.as_}" already means something else', "pick another name")
    return "for_each", ForEach(
        items=Value.from_yaml(keys.for_each),
        item_name=keys.as_,
        result=Value.from_yaml(keys.result) if "result" in written else None,
        **keys.model_dump(include={"max_concurrency", "sequential", "collect_failures"}, by_alias=False),
    )
