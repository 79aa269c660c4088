"""Values, text with placeholders and tests: checked before a run, and worked out during it."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any, Self

from pydantic import GetJsonSchemaHandler, model_serializer, model_validator

from loopplan.base import jsontext, limits
from loopplan.base.shapes import JsonObject, StrictModel
from loopplan.language import number_text
from loopplan.language.cel.checker import Checker, Known, plain_path
from loopplan.language.cel.evaluator import Evaluator
from loopplan.language.cel.parser import Has, Tree, children, parse
from loopplan.language.diagnostics import CompileError
from loopplan.language.evaluation import MISSING, EvaluationFailed, Meter, check_nesting, dig
from loopplan.language.fields import Field, Fields, Nonconforming, conform, conform_fields
from loopplan.language.typing_rules import BOOLEAN, is_any, literal_type, misfit, resolve


class Expression:
    def __init__(self, source: str, scope: Fields, known: Known = frozenset()) -> None:
        """Raises CompileError for bad syntax. Any other mistake is only noted, in `mistakes`."""
        self._tree, self._scope = parse(source), scope
        checker = Checker(self._tree, scope, source, known)
        self.type, self.mistakes, self._types = checker.type, checker.mistakes, checker.types

    @cached_property
    def _evaluator(self) -> Evaluator:
        return Evaluator(self._tree, self._types)

    def evaluate(self, data: Mapping[str, Any], meter: Meter) -> Any:
        meter.begin_expression(self._values_read(self._tree, data))
        return self._evaluator.evaluate(data, meter)

    def paths(self, tree: Tree | None = None) -> Iterator[list[str]]:
        if path := plain_path(tree := tree or self._tree):
            yield path
        else:
            yield from (path for child in children(tree) for path in self.paths(child))

    def _values_read(self, tree: Tree, data: Mapping[str, Any]) -> Iterator[tuple[Field, Any]]:
        if path := plain_path(tree):
            with suppress(CompileError):
                yield resolve(self._scope, path), dig(data, path)
        elif not isinstance(tree, Has):
            for child in children(tree):
                yield from self._values_read(child, data)


# Python's \w leaves out the vowel signs that many scripts write their words with.
_NAME = r"(?:[\w-]|[^\s\x00-\x7f])++"
_WRAPPERS = ("input", "output", "state", "output.results", "output.first")
"""These are one level deeper than the values that were put into them, so a loop could nest a value without end."""
_PATH = re.compile(rf"{_NAME}(\.{_NAME})*")
_PLACEHOLDER = re.compile(r"\{\{([^{}]*)\}\}")
Data = Mapping[str, Any]
Escape = Callable[[str, str], str]
"""Takes a placeholder's path and its text, which is empty for a list or an object. Gives what to fill in."""


class Value(StrictModel):
    """`{value: LITERAL}`, `{ref: PATH}` or `{expr: CEL}`."""

    value: Any = None
    ref: str | None = None
    expr: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _is_not_bare(cls, written: Any) -> Any:
        if not isinstance(written, dict | Value):
            raise ValueError(f"write {{value: {jsontext.dumps(written)[:60]}}}, {{ref: PATH}} or {{expr: CEL}}")
        return written

    @model_validator(mode="after")
    def _is_one_of_three(self) -> Self:
        if self.model_fields_set != set(self._as_written()):
            raise ValueError("give exactly one of value, ref and expr")
        return self

    @model_serializer
    def _as_written(self) -> JsonObject:
        if self.ref is not None:
            return {"ref": self.ref}
        return {"value": self.value} if self.expr is None else {"expr": self.expr}

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: Any, handler: GetJsonSchemaHandler) -> JsonObject:
        described = handler(schema)
        handler.resolve_ref_schema(described).update(minProperties=1, maxProperties=1)
        return described


class Environment:
    """The paths that can be read at one place. Checks raise CompileError, and evaluations raise EvaluationFailed."""

    def __init__(self, scope: Fields, known: Known = frozenset()) -> None:
        self._scope, self._known = scope, known
        self._expressions: dict[str, Expression] = {}
        self._extended: dict[str, Environment] = {}

    def knowing(self, known: Known) -> "Environment":
        """The same place, where these optional values have been shown to be there."""
        return Environment(self._scope, known) if known != self._known else self

    def type_of(self, value: Value) -> Field:
        if value.ref is not None:
            return self._resolve(value.ref)
        return literal_type(value.value) if value.expr is None else self._expression(value.expr).type.as_field()

    def check(self, value: Value, wanted: Field | None = None) -> None:
        if value.expr is not None and (mistakes := self._expression(value.expr).mistakes):
            raise mistakes[0]
        found = self.type_of(value)
        if wanted is None:
            return
        if value.ref is None and value.expr is None and value.value is not None and not is_any(wanted):
            try:
                conform(wanted, value.value)
            except Nonconforming as error:
                raise CompileError("type.mismatch", str(error)) from None
        elif reason := misfit(found, wanted):
            raise CompileError("type.mismatch", f'"{value.ref or value.expr}": {reason}')
        elif wanted.must_be_given and not found.always_there and not (is_any(wanted) and value.ref is None):
            hint = "give it `required: true` or a `default` where it is declared"
            raise CompileError(
                "type.mismatch", f'"{value.ref or "null"}" may be absent, but a value is required here', hint
            )

    def check_text(self, text: str) -> None:
        for path in placeholders(text):
            self._resolve(path)
        if "{{" in _PLACEHOLDER.sub("", text):
            raise CompileError("field.invalid", "a {{ is never closed", "a placeholder is {{ PATH }}")

    def check_test(self, test: str) -> None:
        self.check(value := Value(expr=test))
        if reason := misfit(self.type_of(value), BOOLEAN):
            raise CompileError("expr.invalid", f"a test must be true or false: {reason}")

    def evaluate(self, value: Value, data: Data, meter: Meter) -> Any:
        """None if it refers to something optional that is absent."""
        if value.ref is not None:
            found = dig(data, value.ref.split("."))
            if value.ref in _WRAPPERS:
                check_nesting(found, meter)
            return None if found is MISSING else found
        return value.value if value.expr is None else self._expression(value.expr).evaluate(data, meter)

    def bind(self, bindings: Mapping[str, Value], fields: Fields, data: Data, meter: Meter) -> JsonObject:
        """An input: the bindings worked out, and held to the fields."""
        values = {name: self.evaluate(value, data, meter) for name, value in bindings.items()}
        large = (name for name, value in values.items() if isinstance(value, list | dict))
        sound = {name for name in large if self.has_conformed(bindings[name], fields.get(name))}
        try:
            return conform_fields(fields, values, meter=meter, sound=sound)
        except Nonconforming as error:
            raise EvaluationFailed(str(error)) from None

    def has_conformed(self, value: Value, wanted: Field | None) -> bool:
        """Whether a value is one that the run has already held to the same declaration, and need not walk again."""
        if wanted is None or value.ref is None or not value.ref.startswith(("plan.", "state.", "input.")):
            return False
        found = self._resolve(value.ref)
        return all(getattr(found, key) == getattr(wanted, key) for key in ("type", "items", "properties", "enum"))

    def render(self, text: str, data: Data, meter: Meter, *, exact: bool = False, escape: Escape | None = None) -> str:
        """What is filled in is never expanded again. Something optional that is absent leaves nothing.

        Text that names something, such as a key or a path, is `exact`: its numbers are written as in JSON, unrounded.
        """
        pieces = _PLACEHOLDER.split(text)
        length = len(text)
        for index in range(1, len(pieces), 2):
            found = dig(data, pieces[index].strip().split("."))
            piece = found if isinstance(found, str) else "" if found is MISSING else jsontext.dumps(found)
            if meter.numbers_for_people and not exact and isinstance(found, float | list | dict):
                meter.charge(len(piece))
                piece = number_text.in_json(piece)
            if escape:
                is_scalar = isinstance(found, str | int | float)
                piece = escape(pieces[index].strip(), piece if is_scalar else "")
            pieces[index] = piece
            if (length := length + len(piece)) > limits.VALUE_BYTES:
                raise EvaluationFailed("the text would be longer than the limit of 1 MiB")
        return "".join(pieces)

    def test(self, test: str, data: Data, meter: Meter) -> bool:
        result = self._expression(test).evaluate(data, meter)
        if not isinstance(result, bool):
            raise EvaluationFailed("the test gave neither true nor false")
        return result

    def read_by(self, test: str, data: Data) -> JsonObject:
        """The part of the data that a test reads, for evaluating it somewhere else."""
        part: JsonObject = {}
        for *above, last in sorted(self._expression(test).paths(), key=len, reverse=True):
            source: Any = data
            target = part
            for name in above:
                if not isinstance(source := source.get(name), dict):
                    break
                target = target.setdefault(name, {})
            else:
                target.update({last: source[last]} if last in source else {})
        return part

    def with_name(self, name: str, field: Field) -> "Environment":
        if name not in self._extended:
            self._extended[name] = Environment(self._scope | {name: field}, self._known)
        return self._extended[name]

    def _resolve(self, path: str) -> Field:
        if not _PATH.fullmatch(path):
            hint = "a path is names with dots between them; for anything more, use {expr: CEL}"
            raise CompileError("ref.unknown", f'"{path}" is not a path', hint)
        return resolve(self._scope, path.split("."))

    def _expression(self, source: str) -> Expression:
        if source not in self._expressions:
            self._expressions[source] = Expression(source, self._scope, self._known)
        return self._expressions[source]


def placeholders(text: str) -> list[str]:
    return [path.strip() for path in _PLACEHOLDER.findall(text)]
