"""Holds a document to a model, and turns what pydantic finds into diagnostics."""

from typing import Any, TypeVar, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo
from pydantic.json_schema import SkipJsonSchema
from pydantic_core import ErrorDetails

from loopplan.base.shapes import describe_problem
from loopplan.language.diagnostics import CompileError, Path, suggest
from loopplan.language.fields import type_name
from loopplan.language.source import Source

M = TypeVar("M", bound=BaseModel)

_RACE = (
    "only `wait` has a timeout. For a deadline, race this node against a `wait`: put the two in the branches of a "
    "`parallel` whose `join` has `mode: any`"
)
_EXPECTED = {
    "model_type": "an object",
    "dict_type": "an object",
    "list_type": "an array",
    "string_type": "a string",
    "int_type": "an integer",
    "bool_type": "true or false",
}


def parse(model: type[M], value: Any, source: Source, at: Path = ()) -> M | None:
    """The value as the model. Unknown keys are reported and then left out, so that later checks can go on."""
    try:
        return model.model_validate(value, by_name=False)
    except ValidationError as error:
        problems = error.errors(include_url=False)
    for problem in problems:
        path = _written_path(value, problem)
        at_key = problem["type"] == "extra_forbidden" or problem["input"] is None
        source.report((*at, *path), _mistake(model, problem, path), at_key=at_key)
    if any(problem["type"] != "extra_forbidden" for problem in problems):
        return None
    try:
        return model.model_validate(value, by_name=False, extra="ignore")
    except ValidationError:
        return None


def _written_path(value: Any, problem: ErrorDetails) -> Path:
    """pydantic's path, less the names that it adds for the arms of a union."""
    path: list[str | int] = []
    for part in problem["loc"]:
        if (isinstance(value, dict) and part in value) or (isinstance(value, list) and isinstance(part, int)):
            path.append(part)
            value = value[part]  # type: ignore[index]
    return (*path, problem["loc"][-1]) if problem["type"] == "missing" else tuple(path)


def _mistake(model: type[BaseModel], problem: ErrorDetails, path: Path) -> CompileError:
    key = next((part for part in reversed(path) if isinstance(part, str)), "the document")
    kind, context = problem["type"], problem.get("ctx", {})
    if kind == "missing":
        return CompileError("field.missing", f'"{key}" is missing', f'add "{key}" here')
    if kind == "extra_forbidden":
        keys = _keys_at(model, path[:-1])
        misplaced_timeout = key == "timeout" and "wait" not in keys
        hint = _RACE if misplaced_timeout else suggest(key, keys, "keys")
        return CompileError("field.unknown", f'"{key}" is not a key here', hint)
    if isinstance(inner := context.get("error"), ValueError):
        return CompileError("field.invalid", f'"{key}": {inner}')
    if kind in _EXPECTED:
        quotable = kind == "string_type" and isinstance(problem["input"], int | float)
        message = f'"{key}" must be {_EXPECTED[kind]}, not {type_name(problem["input"])}'
        return CompileError("field.invalid", message, "put it in quotes" if quotable else None)
    return CompileError("field.invalid", f'"{key}": {describe_problem(problem)}')


def _keys_at(model: type[BaseModel], path: Path) -> list[str]:
    annotation: Any = model
    for part in path:
        inner = _arms(annotation)
        fields = {f.alias: f.annotation for m in inner if _is_model(m) for f in m.model_fields.values()}
        containers = [get_args(arm)[-1] for arm in inner if get_origin(arm) in (list, dict)]
        annotation = fields.get(str(part)) or next(iter(containers), None)
    return [
        f.alias or name
        for m in _arms(annotation)
        if _is_model(m)
        for name, f in m.model_fields.items()
        if _is_public(f)
    ]


def _arms(annotation: Any) -> list[Any]:
    """The types that an annotation allows, out of their unions and `Annotated`."""
    if get_origin(annotation) in (None, list, dict):
        return [annotation]
    return [arm for argument in get_args(annotation) for arm in _arms(argument)]


def _is_model(annotation: Any) -> bool:
    return get_origin(annotation) is None and isinstance(annotation, type) and issubclass(annotation, BaseModel)


def _is_public(field: FieldInfo) -> bool:
    return not any(isinstance(note, SkipJsonSchema) for note in field.metadata)  # type: ignore[misc]
