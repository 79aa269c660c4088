"""CEL expressions, checked against declared fields.

CEL has no record types short of protobuf, so each declared path in an expression is replaced by a variable of its
own type. That gives the checker what it needs, and an evaluation converts only the values that it reads.
"""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from cel_expr_python import cel
from cel_expr_python.ext import ext_lists, ext_math, ext_strings

from loopplan.language import times
from loopplan.language.comprehensions import QUOTED, in_pieces, on_lists_only
from loopplan.language.diagnostics import Mistake
from loopplan.language.evaluation import MISSING, EvaluationFailed, dig
from loopplan.language.fields import Field, Fields, FieldType
from loopplan.language.typing_rules import ANY, BOOLEAN, is_any, required, resolve

MOST_CHARACTERS = 10_000
_NAME = r"[A-Za-z_]\w*"
_TOKENS = re.compile(
    rf"(?P<skip>{QUOTED})"
    rf"|\bhas\(\s*(?P<has>{_NAME}(?:\.{_NAME})+)\s*\)"
    rf"|(?<![\w.])(?P<path>{_NAME}(?:\.{_NAME}\b(?!\s*\())*)"
    rf"(?=(?:\.(?:map|filter|all|exists|exists_one)\(\s*(?P<each>{_NAME})\s*,)?)",
    re.ASCII | re.DOTALL,
)
_INTEGER_AFTER = re.compile(r"\s*(?:[<>]=?|[=!]=)\s*-?\d+(?![\w.])")
_INTEGER_BEFORE = re.compile(r"(?<![\w.])\d+\s*(?:[<>]=?|[=!]=)\s*$")
_NUL_ESCAPE = re.compile(r"\0|(?<!\\)\\(?:000|[xX]00|u0000|U0{8})")
_TOO_MANY = "the expression goes through more than the limit of 9,800 list items"
_NOT_A_LIST = "map and filter work on lists only"
_RESULTS: dict[str, FieldType] = {
    "STRING": "string",
    "INT": "integer",
    "UINT": "integer",
    "DOUBLE": "number",
    "BOOL": "boolean",
    "DURATION": "duration",
    "TIMESTAMP": "timestamp",
    "LIST": "array",
    "MAP": "object",
}


@dataclass(frozen=True)
class _Variable:
    path: list[str]
    field: Field
    presence: bool = False


class Expression:
    def __init__(self, source: str, scope: Fields) -> None:
        if len(source) > MOST_CHARACTERS:
            raise Mistake("expr.invalid", f"an expression may have at most {MOST_CHARACTERS:,} characters")
        self._scope = dict(scope)
        self._bound_by_macros: Fields = {}
        self._variables: dict[str, _Variable] = {}
        code = on_lists_only(_TOKENS.sub(self._rewrite, source))
        declared = {name: _cel_type(variable.field) for name, variable in self._variables.items()}
        extensions = [ext_strings.ExtStrings(), ext_lists.ExtLists(), ext_math.ExtMath()]
        environment = cel.NewEnv(variables=declared, extensions=extensions)
        try:
            checked = environment.compile(code)
            self._program = checked if (faster := in_pieces(code)) == code else environment.compile(faster, True)
        except RuntimeError as error:
            raise _explain(str(error)) from None
        self.type = _field_of(checked.return_type().name())

    def evaluate(self, data: Mapping[str, Any]) -> Any:
        bound = {}
        try:
            for name, variable in self._variables.items():
                value = dig(data, variable.path)
                if variable.presence:
                    bound[name] = value is not MISSING
                elif value is not MISSING:
                    bound[name] = _to_cel(variable.field, value)
            result = self._program.eval(data=bound)
            # An error comes back as a value, which would otherwise read as a true string.
            if result.type() == cel.Type.ERROR:
                raise EvaluationFailed(self._in_authors_words(str(result.plain_value())))
            return _from_cel(result.plain_value())
        except (RuntimeError, ValueError, OverflowError, TypeError) as error:
            raise EvaluationFailed(_TOO_MANY if "budget" in str(error) else str(error)[:500]) from None

    def _rewrite(self, token: re.Match[str]) -> str:
        if token["skip"]:
            if _NUL_ESCAPE.search(token[0]):
                raise Mistake("expr.invalid", "an expression cannot hold a NUL character")
            return token[0]
        path = (token["has"] or token["path"]).split(".")
        if path[0] not in self._scope and path[0] not in self._bound_by_macros:
            return token[0]
        field = resolve(self._scope | self._bound_by_macros, path)
        if token["each"]:
            self._bound_by_macros[token["each"]] = field.items or ANY
        if path[0] in self._bound_by_macros:
            return token[0]
        name = f"{'has' if token['has'] else 'at'}_{len(self._variables)}_"
        self._variables[name] = _Variable(path, BOOLEAN if token["has"] else field, presence=bool(token["has"]))
        # CEL's runtime compares a double with an int, as in `amount > 100`, but its checker does not know that.
        return f"dyn({name})" if field.type == "number" and _compared_with_an_integer(token) else name

    def _in_authors_words(self, error: str) -> str:
        if absent := re.search(r'No value with name "(at_\d+_)"', error):
            return f'"{".".join(self._variables[absent[1]].path)}" has no value; test it with has()'
        return _NOT_A_LIST if "(map).flatten" in error else error.split(": ", 1)[-1][:500]


def _compared_with_an_integer(token: re.Match[str]) -> bool:
    return bool(
        _INTEGER_AFTER.match(token.string, token.end()) or _INTEGER_BEFORE.search(token.string[: token.start()])
    )


def _explain(error: str) -> Mistake:
    found = re.search(r"<input>:-?\d+:-?\d+: (.*)", error)
    message = (found[1] if found else error).removesuffix(" [INVALID_ARGUMENT]")
    if "'flatten' applied to" in message:
        return Mistake("expr.invalid", _NOT_A_LIST, "a map has no fixed order")
    mixed = "(double, int)" in message or "(int, double)" in message
    return Mistake("expr.invalid", message, "write 2.0 for 2, or convert with double() or int()" if mixed else None)


def _cel_type(field: Field) -> Any:
    if is_any(field):
        return cel.Type.DYN
    if field.type == "array":
        return cel.Type.List(_cel_type(field.items or ANY))
    if field.type == "object":
        return cel.Type.Map(cel.Type.STRING, cel.Type.DYN)
    return getattr(cel.Type, next((name for name, kind in _RESULTS.items() if kind == field.type), "STRING"))


def _field_of(cel_type: str) -> Field:
    name, _, inner = cel_type.partition("<")
    if name in ("BYTES", "TYPE"):
        raise Mistake("expr.invalid", f"the result is of type {name.lower()}, which JSON cannot hold")
    if name == "LIST" and inner:
        return required("array", items=_field_of(inner[:-1]))
    return required(_RESULTS[name]) if name in _RESULTS else ANY


def _to_cel(field: Field, value: Any) -> Any:
    if isinstance(value, str):
        if "\0" in value:
            # The binding would cut the text off there, and "yes\0no" would equal "yes".
            raise ValueError("an expression cannot read text that holds a NUL character")
        if field.type == "duration":
            return times.parse_duration(value)
        return times.parse_timestamp(value) if field.type == "timestamp" else value
    if isinstance(value, list):
        return [_to_cel(field.items or ANY, item) for item in value]
    if isinstance(value, dict):
        properties = field.properties or {}
        return {_to_cel(ANY, name): _to_cel(properties.get(name, ANY), item) for name, item in value.items()}
    return float(value) if field.type == "number" else value


def _from_cel(value: Any) -> Any:
    match value:
        case float() if not math.isfinite(value):
            raise ValueError("the result is not a finite number")
        case None | bool() | int() | float() | str():
            return value
        case list():
            return [_from_cel(item) for item in value]
        case dict() if all(isinstance(name, str) for name in value):
            return {name: _from_cel(value[name]) for name in sorted(value)}
        case datetime():
            return times.format_timestamp(value)
        case timedelta():
            return times.format_duration(value)
    raise ValueError("the result holds something that JSON cannot: bytes, a type, or a key that is not a string")
