"""Values, text with placeholders and tests: checked before a run, and worked out during it."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

from pydantic import GetJsonSchemaHandler, ValidationInfo, model_serializer, model_validator
from pydantic.json_schema import SkipJsonSchema

from loopplan.base import jsontext, limits
from loopplan.base.shapes import FIELD_NAME_PATTERN, JsonObject, StrictModel, is_stored
from loopplan.language import number_text
from loopplan.language.cel.checker import Checker, Known, known_if, may_not_have_run, plain_path
from loopplan.language.cel.evaluator import Evaluator
from loopplan.language.cel.parser import Call, Has, Literal, Name, Select, Tree, children, parse
from loopplan.language.diagnostics import CompileError, suggest
from loopplan.language.evaluation import CHARACTERS_BUILT, MISSING, EvaluationFailed, Meter, check_nesting, dig
from loopplan.language.fields import Field, Fields, Nonconforming, conform, conform_fields
from loopplan.language.placeholders import is_path
from loopplan.language.placeholders import split as split_placeholders
from loopplan.language.typing_rules import BOOLEAN, STRING, is_any, literal_type, misfit, record, required, resolve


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

    def steps_read(self, tree: Tree | None = None, field: str | None = None) -> Iterator[tuple[str, str | None]]:
        """The id of each step that it names, and the field of that step's output, unless it takes the whole."""
        match tree := tree or self._tree:
            case (
                Select(Name("steps"), step_id)
                | Call("[]", [Name("steps"), Literal(str() as step_id)])
                | Call("in", [Literal(str() as step_id), Name("steps")])
            ):
                yield step_id, field
            case Name("steps"):
                yield "", None
            case _:
                for child in children(tree):
                    yield from self.steps_read(child, tree.name if isinstance(tree, Select) else None)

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
_FIELD_NAME = re.compile(FIELD_NAME_PATTERN, re.ASCII)
_MOST_KNOWN = 200

StepsRead = set[tuple[str, str | None]]
Data = Mapping[str, Any]
Escape = Callable[[str, str], str]
"""Takes a placeholder's path and its text, which is empty for a list or an object. Gives what to fill in."""


class Value(StrictModel):
    """`{value: LITERAL}`, `{ref: PATH}` or `{expr: CEL}`."""

    value: Any = None
    ref: str | None = None
    expr: str | None = None
    # An author cannot write these three. They are what plain YAML in a list of steps compiles to.
    text: SkipJsonSchema[str | None] = None
    entries: SkipJsonSchema["dict[str, Value] | None"] = None
    elements: SkipJsonSchema["list[Value] | None"] = None

    @classmethod
    def from_yaml(cls, written: Any) -> "Value":
        """In a list of steps, YAML is a literal, but for the placeholders in its strings."""
        if isinstance(written, dict | list):
            parts = [cls.from_yaml(one) for one in (written.values() if isinstance(written, dict) else written)]
            if all(part.is_literal for part in parts):
                return cls.model_construct(value=written)
            if isinstance(written, list):
                return cls.model_construct(elements=parts)
            return cls.model_construct(entries=dict(zip(written, parts, strict=True)))
        if not (isinstance(written, str) and "{{" in written):
            return cls.model_construct(value=written)
        with suppress(CompileError):
            match split_placeholders(written):
                case ["", source, ""]:
                    return cls.from_placeholder(source)
        return cls.model_construct(text=written)

    @classmethod
    def from_placeholder(cls, source: str) -> "Value":
        return cls.model_construct(ref=source) if is_path(source) else cls.model_construct(expr=source)

    @property
    def is_literal(self) -> bool:
        return self.ref is None and self.expr is None and self.text is None and not (self.entries or self.elements)

    @model_validator(mode="before")
    @classmethod
    def _is_not_bare(cls, written: Any, info: ValidationInfo) -> Any:
        if isinstance(written, dict) and written.keys() & {"text", "entries", "elements"} and not is_stored(info):
            raise ValueError("give exactly one of value, ref and expr")
        if not isinstance(written, dict | Value):
            raise ValueError(f"write {{value: {jsontext.dumps(written)[:60]}}}, {{ref: PATH}} or {{expr: CEL}}")
        return written

    @model_validator(mode="after")
    def _is_one_of_three(self) -> Self:
        if len(self.model_fields_set) != 1 or self.model_fields_set != set(self._as_written()):
            raise ValueError("give exactly one of value, ref and expr")
        return self

    @model_serializer
    def _as_written(self) -> JsonObject:
        if self.is_literal:
            return {"value": self.value}
        return {name: part for name, part in self.__dict__.items() if part is not None}

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: Any, handler: GetJsonSchemaHandler) -> JsonObject:
        described = handler(schema)
        handler.resolve_ref_schema(described).update(minProperties=1, maxProperties=1)
        return described


class Environment:
    """The paths that can be read at one place. Checks raise CompileError, and evaluations raise EvaluationFailed."""

    def __init__(self, scope: Fields, known: Known = frozenset(), steps_read: StepsRead | None = None) -> None:
        """A place in a list of steps has `steps_read`, to which its checks add. Its placeholders hold expressions."""
        self._scope, self._known, self._steps_read = scope, known, steps_read
        self._expressions: dict[str, Expression] = {}
        self._extended: dict[str, Environment] = {}
        self._texts: dict[str, tuple[list[str], list[Value]]] = {}

    def knowing(self, known: Known) -> "Environment":
        """The same place, where these optional values have been shown to be there."""
        return Environment(self._scope, known, self._steps_read) if known != self._known else self

    def assuming(self, test: str, outcome: bool) -> "Environment":
        return self.knowing(together(self._known, shown_by(test, outcome)))

    def type_of(self, value: Value) -> Field:
        if value.ref is not None:
            return self._resolve(value.ref)
        if value.entries is not None:
            fields = {name: self.type_of(entry) for name, entry in value.entries.items()}
            return record(fields if all(len(name) <= 128 and _FIELD_NAME.fullmatch(name) for name in fields) else None)
        if value.elements is not None:
            first, *others = map(self.type_of, value.elements)
            return required("array", items=first if first.always_there and all(o == first for o in others) else None)
        if value.expr is not None:
            return self._expression(value.expr).type.as_field()
        return literal_type(value.value) if value.text is None else STRING

    def check(self, value: Value, wanted: Field | None = None) -> None:
        if value.expr is not None and (mistakes := self._expression(value.expr).mistakes):
            raise mistakes[0]
        if value.text is not None:
            self.check_text(value.text)
        if value.entries is not None or value.elements is not None:
            return self._check_parts(value, wanted)
        found, name = self.type_of(value), value.ref or value.expr or value.text
        if wanted is None:
            return None
        if value.is_literal and value.value is not None and not is_any(wanted):
            try:
                conform(wanted, value.value)
            except Nonconforming as error:
                raise CompileError("type.mismatch", str(error)) from None
        elif reason := misfit(found, wanted):
            raise CompileError("type.mismatch", f'"{name}": {reason}')
        elif wanted.must_be_given and not found.always_there and not (is_any(wanted) and value.ref is None):
            hint = "give it `required: true` or a `default` where it is declared"
            raise CompileError("type.mismatch", f'"{name or "null"}" may be absent, but a value is required here', hint)
        return None

    def _check_parts(self, value: Value, wanted: Field | None) -> None:
        if wanted and (reason := misfit(required("object" if value.elements is None else "array"), wanted)):
            raise CompileError("type.mismatch", reason)
        declared, items = (wanted.properties, wanted.items) if wanted else (None, None)
        parts: Iterable[tuple[Any, Value]] = value.entries.items() if value.entries else enumerate(value.elements or ())
        for key, part in parts:
            try:
                if declared is not None and key not in declared:
                    raise CompileError(
                        "type.mismatch", f'"{key}" is not declared here', suggest(key, declared, "fields")
                    )
                self.check(part, declared[key] if declared else items)
            except CompileError as mistake:
                raise replace(mistake, below=(key, *mistake.below)) from None
        for name, field in (declared or {}).items():
            if field.must_be_given and name not in (value.entries or ()):
                raise CompileError("type.mismatch", f'it lacks the required "{name}"')

    def check_text(self, text: str) -> None:
        for value in self._pieces(text)[1]:
            self.check(value)
        if self._steps_read is None and "{{" in _PLACEHOLDER.sub("", text):
            raise CompileError("field.invalid", "a {{ is never closed", "a placeholder is {{ PATH }}")

    def _pieces(self, text: str) -> tuple[list[str], list[Value]]:
        """A text's plain parts, and the values between them."""
        if text not in self._texts:
            if self._steps_read is None:
                pieces = _PLACEHOLDER.split(text)
                self._texts[text] = pieces[::2], [Value.model_construct(ref=path.strip()) for path in pieces[1::2]]
            else:
                pieces = split_placeholders(text)
                self._texts[text] = pieces[::2], list(map(Value.from_placeholder, pieces[1::2]))
        return self._texts[text]

    def check_test(self, test: str) -> None:
        if test.lstrip().startswith("{{"):
            raise CompileError("expr.invalid", "a test is a bare expression", "leave the {{ and }} out")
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
        if value.expr is not None:
            return self._expression(value.expr).evaluate(data, meter)
        if value.text is not None:
            return self.render(value.text, data, meter)
        if value.is_literal:
            return value.value
        built = self._build(value, data, meter)
        check_nesting(built, meter)
        return built

    def _build(self, value: Value, data: Data, meter: Meter) -> Any:
        if value.entries is not None:
            entries = ((name, entry, self._build(entry, data, meter)) for name, entry in value.entries.items())
            return {name: found for name, entry, found in entries if found is not None or entry.ref is None}
        if value.elements is not None:
            return [self._build(element, data, meter) for element in value.elements]
        found = self.evaluate(value, data, meter)
        # One large value may be named a thousand times.
        meter.charge(1 + jsontext.size(found) // CHARACTERS_BUILT)
        return found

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
        plain, values = self._pieces(text)
        pieces, length = plain[:1], len(text)
        for value, following in zip(values, plain[1:], strict=True):
            found = self.evaluate(value, data, meter) if value.ref is None else dig(data, value.ref.split("."))
            piece = found if isinstance(found, str) else "" if found is MISSING else jsontext.dumps(found)
            if meter.numbers_for_people and not exact and isinstance(found, float | list | dict):
                meter.charge(len(piece))
                piece = number_text.in_json(piece)
            if escape:
                piece = escape(value.ref or value.expr or "", piece if isinstance(found, str | int | float) else "")
            pieces += piece, following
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
            self._extended[name] = Environment(self._scope | {name: field}, self._known, self._steps_read)
        return self._extended[name]

    def _resolve(self, path: str) -> Field:
        if not _PATH.fullmatch(path):
            hint = "a path is names with dots between them; for anything more, use {expr: CEL}"
            raise CompileError("ref.unknown", f'"{path}" is not a path', hint)
        names = path.split(".")
        if self._steps_read is None:
            return resolve(self._scope, names)
        found = resolve(self._scope, names, self._known)
        if names[0] == "steps":
            step_id, field = [*names[1:], "", ""][:2]
            self._note_read(step_id, field or None)
            if not resolve(self._scope, names[:2], self._known).always_there:
                raise may_not_have_run(step_id)
        return found

    def _expression(self, source: str) -> Expression:
        if source not in self._expressions:
            expression = Expression(source, self._scope, self._known)
            for step_id, field in expression.steps_read() if self._steps_read is not None else ():
                self._note_read(step_id, field)
            self._expressions[source] = expression
        return self._expressions[source]

    def _note_read(self, step_id: str, field: str | None) -> None:
        if not step_id:
            raise CompileError("ref.unknown", "`steps` cannot be read as a whole", "name one, as in steps.order")
        assert self._steps_read is not None
        self._steps_read.add((step_id, field))


def shown_by(test: str, outcome: bool) -> Known:
    """The optional values that must be there if a test has this outcome."""
    with suppress(CompileError):
        if "has" in test or " in " in test:
            return known_if(parse(test), outcome)
    return frozenset()


def together(known: Known, more: Known) -> Known:
    """Bounded, so that a plan with thousands of tests costs no more than their number."""
    return known | more if more and len(known) < _MOST_KNOWN else known


def placeholders(text: str) -> list[str]:
    return [path.strip() for path in _PLACEHOLDER.findall(text)]
