"""`set_variable`: updates the run's variables, all or none."""

from typing import Annotated, Literal

from pydantic import Field as Constraint

from loopplan.language.configs import ConfigCheck
from loopplan.language.diagnostics import Path, suggest
from loopplan.language.fields import FieldName
from loopplan.language.signatures import Signatures
from loopplan.language.steps.base import LazyModel, Node, Ports, completed_or_failed
from loopplan.language.typing_rules import ANY, optional
from loopplan.language.values import Value


class Assignment(LazyModel):
    state: FieldName
    value: Value


class SetVariable(LazyModel):
    assignments: Annotated[list[Assignment], Constraint(min_length=1)]


class VariableNode(Node):
    label = "Set variable"
    icon = "set_variable"

    type: Literal["set_variable"]
    set_variable: SetVariable

    def ports(self, signatures: Signatures) -> Ports:
        return completed_or_failed({})

    def check(self, config: ConfigCheck) -> None:
        assignments, state = self.set_variable.assignments, config.signatures.state
        config.distinct("assignments", [assignment.state for assignment in assignments])
        for index, assignment in enumerate(assignments):
            wanted = optional(ANY)
            # In a list of steps, an assignment is written as NAME: VALUE.
            in_graph = config.signatures.steps is None
            name_at: Path = ("assignments", index, "state") if in_graph else (assignment.state,)
            value_at: Path = ("assignments", index, "value") if in_graph else name_at
            if state is not None and assignment.state not in state:
                message = f'the plan has no state "{assignment.state}"'
                hint = suggest(assignment.state, state, "variables")
                config.report(name_at, "ref.unknown", message, hint)
            elif state is not None:
                # Others rely on a variable with a default being there, so it cannot be set to nothing.
                field = state[assignment.state]
                wanted = field.model_copy(update={"required": field.always_there, "default": None})
            config.value(assignment.value, wanted, *value_at)


NODE = VariableNode
