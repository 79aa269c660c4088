"""Turns a checked expression into a Python function, out of one closure for each part of its tree."""

import math
from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from typing import Any

from loopplan.base import limits
from loopplan.language import times
from loopplan.language.cel.checker import REORDERINGS, TYPE_LITERALS, plain_path, written
from loopplan.language.cel.functions import ORDERS, Functions, TypeValue
from loopplan.language.cel.library import no_overload, type_name
from loopplan.language.cel.parser import Call, Has, Literal, Macro, Name, Select, Tree, Variable, children
from loopplan.language.cel.types import Type, of_field
from loopplan.language.evaluation import (
    CHARACTERS_BUILT,
    MISSING,
    EvaluationFailed,
    Meter,
    TooCostly,
    dig,
    too_deep,
)

_FAILURE_COST = 50
_PLAIN = ("string", "integer", "boolean")
_FUNCTION_COST = 4
_PARSERS: dict[str, Callable[[str], Any]] = {"duration": times.parse_duration, "timestamp": times.parse_timestamp}


class _Run(Functions):
    """All that one evaluation holds."""

    def __init__(self, data: Mapping[str, Any], meter: Meter) -> None:
        super().__init__(meter)
        self.data = data
        self.variables: dict[int, Any] = {}
        self.remembered: dict[object, Any] = {}


Code = Callable[[_Run], Any]


class Evaluator:
    def __init__(self, tree: Tree, types: Mapping[Tree, Type]) -> None:
        self._code = _CodeBuilder(types).value(tree)
        self._cost = _cost(tree)

    def evaluate(self, data: Mapping[str, Any], meter: Meter) -> Any:
        meter.charge(self._cost)
        try:
            return _to_json(self._code(_Run(data, meter)), meter)
        except ValueError as error:
            raise EvaluationFailed(str(error)[:500]) from None
        except RecursionError:
            raise too_deep() from None


def _cost(tree: Tree) -> int:
    """The cost of going through a tree once. A macro charges for its own body, item by item."""
    parts = [tree.items] if isinstance(tree, Macro) else children(tree)
    return (_FUNCTION_COST if isinstance(tree, Call | Macro) else 1) + sum(map(_cost, parts))


class _CodeBuilder:
    def __init__(self, types: Mapping[Tree, Type]) -> None:
        self._types = types
        self._read: set[int] = set()
        """The macro variables that the part which is being built reads from outside itself."""
        self._in_macro = False

    def value(self, tree: Tree) -> Code:
        return self._build(tree, self._types[tree])

    def _json(self, tree: Tree) -> Code:
        """Code for a value that is only looked into, and so need not be converted."""
        return self._build(tree, None)

    def _build(self, tree: Tree, kind: Type | None) -> Code:
        read_before, self._read = self._read, set()
        code = self._part(tree)
        if kind and kind.is_json and _needs_converting(kind):
            code = _converting(code, kind)
        elif not isinstance(tree, Call | Macro):
            self._read |= read_before
            return code
        # Inside a macro, a part that reads no macro's variable is the same for every item.
        is_constant = self._in_macro and not self._read
        self._read |= read_before
        return _remembering(code) if is_constant else code

    def _part(self, tree: Tree) -> Code:
        match tree:
            case Literal(value):
                return lambda _: value
            case Variable(_, number):
                self._read.add(number)
                return lambda run: run.variables[number]
            case Name() | Select() if written(tree) in TYPE_LITERALS:
                named = TypeValue(TYPE_LITERALS[written(tree)])
                return lambda _: named
            case Name(name):
                return _selecting(lambda run: run.data, name, tree)
            case Select():
                return _selecting(self._json(tree.operand), tree.name, tree)
            case Has():
                return self._has(tree.select)
            case Call():
                return self._call(tree)
            case Macro():
                return self._macro(tree)

    def _has(self, select: Select) -> Code:
        if names := plain_path(select):
            return lambda run: dig(run.data, names) is not MISSING
        operand, name = self._json(select.operand), select.name

        def has(run: _Run) -> bool:
            if type(owner := operand(run)) is not dict:
                raise EvaluationFailed(f'"{written(select.operand)}" is a {type_name(owner)}, which has no fields')
            return name in owner

        return has

    def _call(self, tree: Call) -> Code:
        function, is_method = tree.function, tree.is_method
        only_looks = function in ("[]", "size", *REORDERINGS) and self._types[tree.arguments[0]].name == "list"
        codes = [
            self._json(one) if only_looks and not index else self.value(one) for index, one in enumerate(tree.arguments)
        ]
        match function, codes:
            case "&&" | "||", _:
                return lambda run: _decide(run, function == "||", codes, [None], None)
            case "!", [operand]:
                return lambda run: not _truth(operand(run))
            case "?:", [test, if_true, if_false]:
                return lambda run: if_true(run) if _truth(test(run)) else if_false(run)
            case "list", _ if not is_method:
                return lambda run: [code(run) for code in codes]
            case "map", _:
                return lambda run: _map([code(run) for code in codes])
            case "==" | "!=", [left, right]:
                wanted = function == "=="
                return lambda run: run.equal(left(run), right(run)) == wanted
            case "in", [left, right]:
                return lambda run: run.contains(left(run), right(run))
            case "[]", [left, right]:
                return lambda run: run.index(left(run), right(run))
            case "+" | "-" | "*" | "/" | "%", [left, right]:
                return lambda run: run.arithmetic(function, left(run), right(run))
            case _, [left, right] if function in ORDERS:
                return lambda run: run.order(function, left(run), right(run))
        return lambda run: run.call(function, is_method, [code(run) for code in codes])

    def _macro(self, tree: Macro) -> Code:
        name, number, items_code = tree.name, tree.variable.number, self._json(tree.items)
        in_macro_before, self._in_macro = self._in_macro, True
        *tests, body = [self.value(one) for one in tree.bodies]
        self._in_macro = in_macro_before
        self._read.discard(number)
        cost = sum(map(_cost, tree.bodies)) + 2
        builds_list = name in ("map", "filter", "sortBy")

        def run_macro(run: _Run) -> Any:
            items = items_code(run)
            if type(items) is dict and not builds_list:
                # In the order of the keys, so that the cost and the first error are the same in every process.
                run.meter.charge(4 * len(items))
                items = sorted(items, key=str)
            if type(items) is not list:
                raise EvaluationFailed(f"{name} works on lists only, and this is a {type_name(items)}")
            if name in ("all", "exists"):
                return _decide(run, name == "exists", [body], items, number, cost)
            run.meter.count_items(len(items), name)
            run.meter.charge(cost * len(items))
            variables, results = run.variables, []
            for item in items:
                variables[number] = item
                if not tests or _truth(tests[0](run)):
                    results.append(body(run))
            if name == "filter":
                return [item for item, kept in zip(items, results, strict=True) if _truth(kept)]
            if name == "sortBy":
                return run.sort_by(items, results)
            return results if name == "map" else sum(map(_truth, results)) == 1

        return run_macro


def _decide(run: _Run, decisive: bool, tests: list[Code], items: list[Any], number: int | None, cost: int = 0) -> bool:
    """`&&`, `||`, `all` and `exists`. As CEL has it, one decisive result outweighs a failure of any other test."""
    failure = None
    for item in items:
        if number is not None:
            run.meter.count_items(1, "all")
            run.meter.charge(cost)
            run.variables[number] = item
        for test in tests:
            try:
                if _truth(test(run)) is decisive:
                    return decisive
            except TooCostly:
                raise
            except EvaluationFailed as error:
                run.meter.charge(_FAILURE_COST)
                failure = failure or error
    if failure:
        raise failure
    return not decisive


def _truth(value: Any) -> bool:
    if type(value) is not bool:
        raise EvaluationFailed(f"expected true or false, but found a {type_name(value)}")
    return value


def _map(keys_and_values: list[Any]) -> dict[Any, Any]:
    keys = keys_and_values[::2]
    if not all(isinstance(key, str | int) for key in keys):
        raise no_overload("a map's keys", keys)
    if len(built := dict(zip(keys, keys_and_values[1::2], strict=True))) < len(keys):
        raise EvaluationFailed("a map has the same key twice")
    return built


def _selecting(operand: Code, name: str, tree: Tree) -> Code:
    path = written(tree)

    def select(run: _Run) -> Any:
        owner = operand(run)
        try:
            return owner[name]
        except (KeyError, TypeError):
            raise EvaluationFailed(f'"{path}" has no value; test it with has()') from None

    return select


def _remembering(code: Code) -> Code:
    def remembered(run: _Run) -> Any:
        if code not in run.remembered:
            run.remembered[code] = code(run)
        return run.remembered[code]

    return remembered


def _needs_converting(kind: Type) -> bool:
    if kind.item:
        return _needs_converting(kind.item)
    # Finding out for a declared object would cost each expression as much as the object has fields.
    return kind.name in ("double", *_PARSERS) or bool(kind.fields)


def _converting(code: Code, kind: Type) -> Code:
    return lambda run: _from_json(code(run), kind, run.meter)


def _from_json(value: Any, kind: Type, meter: Meter) -> Any:
    try:
        if type(value) is int:
            return float(value) if kind.name == "double" else value
        if type(value) is str and kind.name in _PARSERS:
            meter.charge(20)
            return _PARSERS[kind.name](value)
    except (OverflowError, ValueError) as error:
        raise EvaluationFailed(str(error)) from None
    if type(value) is list and (item_type := kind.item) and _needs_converting(item_type):
        meter.charge(2 * len(value))
        return [_from_json(item, item_type, meter) for item in value]
    if type(value) is dict and (fields := kind.fields):
        meter.charge(2 * len(value) + 4)
        return {
            name: _from_json(item, of_field(fields[name]), meter)
            if name in fields and fields[name].type not in _PLAIN
            else item
            for name, item in value.items()
        }
    return value


def _to_json(value: Any, meter: Meter, depth: int = 0) -> Any:
    match value:
        case str():
            if len(value) > CHARACTERS_BUILT:
                meter.charge(len(value) // CHARACTERS_BUILT)
            return value
        case None | bool():
            return value
        case int():
            return int(value)
        case float() if math.isfinite(value):
            return value
        case float():
            raise ValueError("the result is not a finite number")
        case list() | dict() if depth >= limits.COMPUTED_NESTING:
            raise too_deep()
        case list():
            meter.charge(3 * len(value))
            return [_to_json(item, meter, depth + 1) for item in value]
        case dict() if all(isinstance(name, str) for name in value):
            meter.charge(3 * len(value) + 10 + sum(map(len, value)) // CHARACTERS_BUILT)
            return {name: _to_json(value[name], meter, depth + 1) for name in sorted(value)}
        case datetime() | timedelta():
            meter.charge(20)
            return times.format_timestamp(value) if isinstance(value, datetime) else times.format_duration(value)
    raise ValueError("the result holds something that JSON cannot: bytes, a type, or a key that is not a string")
