"""`condition`: takes the port of the first case that is true."""

from typing import Annotated, Literal

from pydantic import Field as Constraint

from loopplan.language.configs import ConfigCheck
from loopplan.language.fields import Id
from loopplan.language.signatures import Signatures
from loopplan.language.steps.base import FAILURE, LazyModel, Node, Ports


class Case(LazyModel):
    port: Id
    when: str


class Condition(LazyModel):
    cases: Annotated[list[Case], Constraint(min_length=1)]


class ConditionNode(Node):
    label = "Condition"
    icon = "condition"
    syntaxes = ("graph",)

    type: Literal["condition"]
    condition: Condition

    def ports(self, signatures: Signatures) -> Ports:
        return {case.port: {} for case in self.condition.cases} | {"default": {}, "failed": FAILURE}

    def check(self, config: ConfigCheck) -> None:
        for index, case in enumerate(self.condition.cases):
            if case.port in ("default", "failed"):
                message = f'every condition has a port "{case.port}" of its own'
                config.report(("cases", index, "port"), "field.invalid", message, "pick another name")
            with config.checking("cases", index, "when"):
                config.environment.check_test(case.when)
            config.assume_false(case.when)


NODE = ConditionNode
