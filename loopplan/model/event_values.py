"""What is worked out from an event, for a subscriber, or from a delivery's body, for a hook. Pure."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from pydantic import ValidationInfo

from loopplan.base import jsontext, limits
from loopplan.base.errors import ApiError
from loopplan.base.lru_cache import LruCache
from loopplan.base.shapes import JsonObject, is_stored
from loopplan.language.diagnostics import CompileError
from loopplan.language.evaluation import EvaluationFailed, Meter
from loopplan.language.fields import Fields
from loopplan.language.typing_rules import ANY, STRING, record, required
from loopplan.language.values import Environment, Value, placeholders
from loopplan.model import paths
from loopplan.model.state import StateEvent

_EVENT: Fields = {
    "id": STRING,
    "path": STRING,
    "segments": required("array", items=STRING),
    "value": ANY,
    "actor": record({"type": STRING, "id": STRING}),
}
_ROOTS = {"event": record(_EVENT), "body": ANY}
_LONGEST_KEY = 256
_environments = LruCache[tuple[str, str | None], Environment](512 * limits.KIB)


def environment(source: str | None = None, root: str = "event") -> Environment:
    """One for each expression: an environment keeps all that it has compiled, and this bounds how much that is."""
    found = _environments.get((root, source)) or Environment({root: _ROOTS[root]})
    return _environments.keep((root, source), found, len(source or "") + 100)


def _data(event: StateEvent) -> JsonObject:
    own = {"id": event.event_id, "path": event.path, "segments": paths.segments(event.path), "value": event.value}
    return {"event": own | {"actor": event.actor.model_dump()}}


@contextmanager
def _checking() -> Iterator[None]:
    try:
        yield
    except CompileError as mistake:
        raise ValueError(str(mistake)) from None


@contextmanager
def _evaluating(what: str) -> Iterator[None]:
    try:
        yield
    except EvaluationFailed as error:
        raise ApiError(422, "expr.failed", f"{what}: {error}") from None


def check_when(test: str, info: ValidationInfo | None) -> str:
    if not is_stored(info):
        with _checking():
            environment(test).check_test(test)
    return test


def check_key(text: str) -> str:
    with _checking():
        environment().check_text(text)
    return text


def holds(test: str, event: StateEvent, meter: Meter) -> bool:
    """Raises EvaluationFailed."""
    return environment(test).test(test, _data(event), meter)


def input_from(bindings: Mapping[str, Value], event: StateEvent) -> JsonObject:
    data, values, meter = _data(event), {}, Meter()
    for name, value in bindings.items():
        with _evaluating(f'the input "{name}"'):
            values[name] = environment(value.expr).evaluate(value, data, meter)
    return values


def key_from(text: str, event: StateEvent) -> str:
    data, meter = _data(event), Meter()
    with _evaluating("the key"):
        for path in placeholders(text):
            # Filled in with nothing, the key would be shared by unrelated events, and all but the first be refused.
            if environment().evaluate(Value(ref=path), data, meter) in (None, ""):
                raise EvaluationFailed(f'"{path}" has no value')
        return fitted_key(environment().render(text, data, meter, exact=True))


def fitted_key(key: str) -> str:
    """A key that is too long ends in its hash."""
    return key if len(key) <= _LONGEST_KEY else f"{key[: _LONGEST_KEY - 65]}#{jsontext.digest(key)}"


def check_hook_test(test: str, info: ValidationInfo) -> str:
    if not is_stored(info):
        with _checking():
            environment(test, "body").check_test(test)
    return test


def check_hook_path(text: str, info: ValidationInfo) -> str:
    if is_stored(info):
        return text
    with _checking():
        environment(root="body").check_text(text)
    if paths.segments(pattern := hook_pattern(text))[0] == paths.ONE:
        raise ValueError("the first segment cannot be a placeholder, because only the hook may write under its path")
    if paths.owner(pattern) is not None:
        raise ValueError("the path is in an agent's folder, where only that agent may write")
    return text


def hook_pattern(text: str) -> str:
    """A hook's path with `*` for each segment that has a placeholder."""
    parts = (paths.ONE if "{{" in part else paths.check_segment(part) for part in paths.segments(text))
    return paths.check_pattern("/".join(parts))


def hook_accepts(test: str | None, body: Any) -> bool:
    try:
        return test is None or environment(test, "body").test(test, {"body": body}, Meter())
    except EvaluationFailed:
        return False


def hook_path(text: str, body: Any) -> str:
    def one_segment(name: str, value: str) -> str:
        try:
            return paths.check_segment(value)
        except ValueError as error:
            raise EvaluationFailed(f'"{name}" is missing or cannot be a segment: {error}') from None

    with _evaluating("the hook's path"):
        return environment(root="body").render(text, {"body": body}, Meter(), exact=True, escape=one_segment)
