"""How a step in a list of steps is written, and the JSON Schema of a plan in either syntax."""

from functools import cache
from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, ConfigDict, StringConstraints, create_model
from pydantic import Field as Constraint
from pydantic.alias_generators import to_camel

from loopplan.base import limits
from loopplan.language.delays import BusinessDays, Delay
from loopplan.language.document import Graph, Header
from loopplan.language.fields import FieldName, Id
from loopplan.language.signatures import Escalate
from loopplan.language.steps.base import LazyModel, Node, Retry
from loopplan.language.steps.end import Code, EndReply
from loopplan.language.steps.registry import NODE_TYPES
from loopplan.language.values import Value

ACTIONS = {to_camel(name): name for name, node in NODE_TYPES.items() if "steps" in node.syntaxes}
"""The keys that stand for a node's own config, with their types of node."""
CONTROLS = {
    "then": ("else",),
    "forEach": ("do", "result", "as", "maxConcurrency", "sequential", "collectFailures", "timeout", "on"),
    "parallel": ("join", "timeout", "on"),
    "repeat": ("until", "max", "timeout", "on"),
    "return": ("reply",),
    "fail": ("reply",),
    "continue": (),
}
"""The other keys that say what a step does, each with the keys that go with it. Any step has `id` and `if`."""
UNDO_ACTIONS = [
    key for key in ACTIONS if key not in ("requestApproval", "setVariable", "wait", "waitForState", "readState")
]
"""The actions that change something outside the run. Only these can have an `undo`, or be one."""
NEEDED_KEYS = {"then": ("if",), "forEach": ("do",), "repeat": ("until", "max")}

_Steps = Annotated[list[Any], Constraint(min_length=1)]
_Count = Annotated[int, Constraint(ge=1, le=limits.FAN_OUT_ITEMS)]


class StepKeys(LazyModel):
    """A step whose action and inner steps are yet to be read."""

    id: Id | None = None
    description: str | None = None
    if_: Annotated[str | None, Constraint(alias="if")] = None
    with_: Annotated[dict[FieldName, Any] | None, Constraint(alias="with")] = None
    retry: Retry | None = None
    timeout: Delay | None = None
    remind: Delay | None = None
    escalate: Escalate | None = None
    undo: dict[str, Any] | None = None
    on: dict[str, _Steps] = {}
    then: _Steps = []
    else_: Annotated[_Steps, Constraint(alias="else")] = []
    for_each: Any = None
    do: _Steps = []
    result: Any = None
    as_: Annotated[
        str, StringConstraints(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$", max_length=64), Constraint(alias="as")
    ] = "item"
    max_concurrency: _Count = 10
    sequential: bool = False
    collect_failures: bool = False
    parallel: Annotated[dict[Id, _Steps], Constraint(min_length=1)] = {}
    join: Any = "all"
    repeat: _Steps = []
    until: str = ""
    max: Annotated[int, Constraint(ge=1, le=limits.LOOP_PASSES)] = 1
    return_: Annotated[dict[FieldName, Any] | None, Constraint(alias="return")] = None
    fail: Code = ""
    reply: EndReply | None = None
    continue_: Annotated[Literal[True], Constraint(alias="continue")] = True


_ANY_ACTION: dict[str, Any] = dict.fromkeys(ACTIONS.values(), (Any, None))
WrittenStep: type[StepKeys] = create_model("WrittenStep", __base__=StepKeys, **_ANY_ACTION)


def config_of(node: type[Node]) -> type[BaseModel]:
    (name,) = get_args(node.model_fields["type"].annotation)
    config: Any = node.model_fields[name].annotation
    return config  # type: ignore[no-any-return]


_HOLDERS_OF_VALUES: dict[Any, Any] = {
    Value: Any,
    Value | None: Any,
    list[Value]: list[Any],
    dict[FieldName, Value] | None: dict[str, Any],
}


@cache
def keys_with_values(node: type[Node]) -> dict[str, Any]:
    """The keys of a node's config that hold values, each with its type in plain YAML: one value, a list or a map."""
    fields = config_of(node).model_fields
    plain = {field.alias or name: _HOLDERS_OF_VALUES.get(field.annotation) for name, field in fields.items()}
    return {key: kind for key, kind in plain.items() if kind}


def plan_document() -> type[BaseModel]:
    """A model that is used only for its JSON Schema, which gives editors completion."""
    steps = Annotated[list["Step"], Constraint(min_length=1)]  # type: ignore[name-defined]  # noqa: F821
    fields: dict[str, Any] = {name: (_as_written(NODE_TYPES[name]), None) for name in ACTIONS.values()}
    fields |= dict.fromkeys(("then", "do", "repeat"), (steps, None))
    fields |= {"else_": (steps, Constraint(None, alias="else")), "on": (dict[str, steps], None)}
    fields |= {"undo": ("Step", None)}
    fields |= {"parallel": (dict[Id, steps], None), "join": (Literal["all", "any"] | _Count, "all")}
    fields |= {"set_variable": (dict[FieldName, Any], None), "wait": (fields["wait"][0] | BusinessDays | str, None)}
    fields |= {
        "fail": (Code, None),
        "until": (str, None),
        "max": (int, None),
        "continue_": (Literal[True], Constraint(None, alias="continue")),
    }
    step = create_model(
        "Step", __base__=StepKeys, __doc__="A step: one action or control key, and its modifiers.", **fields
    )
    return create_model(
        "PlanDocument",
        __base__=Header,
        __doc__="A loopplan plan.",
        __config__=ConfigDict(json_schema_extra={"oneOf": [{"required": ["steps"]}, {"required": ["graph"]}]}),
        graph=(Graph, None),
        steps=(Annotated[list[step], Constraint(min_length=1)], None),
    )


def _as_written(node: type[Node]) -> type[BaseModel]:
    """The node's config, with plain YAML wherever it has a value."""
    config, plain = config_of(node), keys_with_values(node)
    fields: dict[str, Any] = {
        name: (
            plain[field.alias],
            Constraint(... if field.is_required() else None, alias=field.alias),
        )
        for name, field in config.model_fields.items()
        if field.alias in plain
    }
    return create_model(f"{config.__name__}Step", __base__=config, **fields)
