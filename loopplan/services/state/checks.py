"""What can be wrong with a contract or a trigger beyond its shape. Pure, so that `apply` can ask before it sends."""

from collections.abc import Callable, Iterator, Mapping

from loopplan.language.diagnostics import CompileError, Path, suggest
from loopplan.language.fields import Fields
from loopplan.language.values import Value
from loopplan.model import event_values, paths
from loopplan.model.agents import Agent, StateContract
from loopplan.model.triggers import Trigger

Found = Iterator[tuple[Path, CompileError]]
InputOf = Callable[[str], Fields | None]
"""The input of the plan with this name, or None if there is no such plan."""


def mistakes_in(document: Agent | Trigger, input_of: InputOf) -> Found:
    if isinstance(document, Trigger):
        yield from _in_start(document.plan, document.input, input_of)
    elif document.state_contract:
        for path, mistake in _in_contract(document, document.state_contract, input_of):
            yield ("stateContract", *path), mistake


def _in_contract(agent: Agent, contract: StateContract, input_of: InputOf) -> Found:
    delivery = contract.delivery
    if delivery.mode != "supplier-attached" and agent.reached_by != "facade":
        message = f"the mode `{delivery.mode}` is for a facade, and this is an outside agent"
        yield ("delivery", "mode"), CompileError("field.invalid", message)
    known = {"taskId", "requestId", "agentId", "eventId", *paths.placeholders(contract.input.path)}
    try:
        paths.check_template(contract.output.path, known)
    except ValueError as error:
        yield ("output", "path"), CompileError("ref.unknown", str(error))
    if (owner := paths.owner(contract.output.path)) not in (None, "{agentId}", agent.id):
        yield (
            ("output", "path"),
            CompileError("field.invalid", f'only the agent "{owner}" writes there', "use {agentId}"),
        )
    if contract.trigger.when is not None:
        try:
            event_values.check_when(contract.trigger.when, None)
        except ValueError as error:
            yield ("trigger", "when"), CompileError("expr.invalid", str(error))
    if delivery.plan:
        for path, mistake in _in_start(delivery.plan, delivery.input, input_of):
            yield ("delivery", *path), mistake


def _in_start(plan: str, bindings: Mapping[str, Value], input_of: InputOf) -> Found:
    if (fields := input_of(plan)) is None:
        yield ("plan",), CompileError("ref.unknown", f'there is no plan "{plan}"', "publish it first")
        return
    for name, value in bindings.items():
        try:
            if name not in fields:
                raise CompileError(
                    "binding.unknown", f'"{plan}" takes no input "{name}"', suggest(name, fields, "inputs")
                )
            event_values.environment(value.expr).check(value, fields[name])
        except CompileError as mistake:
            yield ("input", name), mistake
    for name, field in fields.items():
        if field.must_be_given and name not in bindings:
            yield ("input",), CompileError("binding.missing", f'"{plan}" needs the input "{name}"')
