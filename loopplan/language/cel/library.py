"""The standard functions of the CEL library: their signatures, and calling one of them."""

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

from loopplan.language.cel.parser import Uint
from loopplan.language.cel.types import DYN, Type
from loopplan.language.evaluation import EvaluationFailed

_SCALARS = ("dyn", "bool", "int", "uint", "double", "string", "bytes", "duration", "timestamp", "null", "type")
_OPERATORS = ("+", "-", "*", "/", "%", "<", "<=", ">", ">=")
_MOST_ARGUMENTS = 4
_DECLARED = ("uint", "timestamp", "duration")
"""The library takes a value of these types only through a variable that is declared so."""


@cache
def _environment() -> Any:
    """One for the whole process. It has a variable of each type for checking, and others for arguments."""
    # Imported here because most expressions need no function, and a command should not wait for the library.
    from cel_expr_python import cel
    from cel_expr_python.ext import ext_lists, ext_math, ext_strings

    scalars = {name: getattr(cel.Type, name.upper()) for name in _SCALARS}
    scalars |= {"list": cel.Type.List(cel.Type.DYN), "map": cel.Type.Map(cel.Type.DYN, cel.Type.DYN)}
    variables = {f"a_{name}": kind for name, kind in scalars.items()}
    variables |= {f"a_list_of_{name}": cel.Type.List(kind) for name, kind in scalars.items()}
    variables |= {f"{name}_{n}": scalars[name] for name in ("dyn", *_DECLARED) for n in range(_MOST_ARGUMENTS)}
    extensions = [ext_strings.ExtStrings(), ext_lists.ExtLists(), ext_math.ExtMath()]
    return cel.NewEnv(variables=variables, extensions=extensions)


@lru_cache(maxsize=1024)
def _compiled(function: str, is_method: bool, arguments: tuple[str, ...]) -> Any:
    """The program for one call, or the library's reason why there is none."""
    if function in _OPERATORS:
        source = f" {function} ".join(arguments) if len(arguments) == 2 else function + arguments[0]
    elif is_method:
        source = f"{arguments[0]}.{function}({', '.join(arguments[1:])})"
    else:
        source = f"{function}({', '.join(arguments)})"
    try:
        return _environment().compile(source)
    except RuntimeError as error:
        return "overload" if "overload" in str(error) or "invalid" in str(error) else "unknown"


def result_type(function: str, is_method: bool, types: Sequence[Type]) -> Type | None:
    """None if the function takes no such arguments. Raises LookupError if there is no such function."""
    names = tuple(
        f"a_list_of_{kind.item.name}" if kind.name == "list" and kind.item else f"a_{kind.name}" for kind in types
    )
    if (program := _compiled(function, is_method, names)) == "unknown":
        raise LookupError(function)
    return None if isinstance(program, str) else _type_named(program.return_type().name().lower())


def _type_named(text: str) -> Type:
    name, _, inner = text.partition("<")
    if name == "list":
        return Type("list", _type_named(inner[:-1]) if inner else DYN)
    return Type(name) if name in (*_SCALARS, "map") else DYN


def call(function: str, is_method: bool, values: Sequence[Any]) -> Any:
    """Raises EvaluationFailed. The caller has charged for the work, and has made sure that no text holds a NUL."""
    names = tuple(f"{kind if kind in _DECLARED else 'dyn'}_{n}" for n, kind in enumerate(map(type_name, values)))
    if isinstance(program := _compiled(function, is_method, names), str):
        raise no_overload(function, values)
    try:
        result = program.eval(data=dict(zip(names, values, strict=True)))
        kind, value = result.type().name(), result.plain_value()
    except (RuntimeError, ValueError, OverflowError, TypeError):
        raise EvaluationFailed(f"{function} was given a value that is out of its range") from None
    # The library returns an error as a value, which would otherwise read as text.
    if kind == "ERROR":
        if "No matching overloads" in value:
            raise no_overload(function, values)
        raise EvaluationFailed(value.split(": ", 1)[-1][:500])
    return Uint(value) if kind == "UINT" else bytes(value) if kind == "BYTES" else value


_TYPE_NAMES = {"str": "string", "float": "double", "dict": "map", "NoneType": "null", "Uint": "uint"}
_TYPE_NAMES |= {"datetime": "timestamp", "timedelta": "duration", "TypeValue": "type"}


def type_name(value: Any) -> str:
    return _TYPE_NAMES.get(name := type(value).__name__, name)


def describe_mismatch(function: str, types: Sequence[object]) -> tuple[str, str | None]:
    """The message for arguments of the wrong types, and a hint."""
    names = [str(kind) for kind in types]
    hint = None
    if function == "+" and "string" in names:
        hint = "turn the other side into text with string()"
    elif sorted(names) == ["double", "int"]:
        hint = "write 2.0 for 2, or convert with double() or int()"
    return f'"{function}" has no overload for ({", ".join(names)})', hint


def no_overload(function: str, values: Sequence[Any]) -> EvaluationFailed:
    message, hint = describe_mismatch(function, [type_name(value) for value in values])
    return EvaluationFailed(f"{message}; {hint}" if hint else message)
