"""`fan_out`: starts a branch for each item of a list."""

from typing import Annotated, Literal

from pydantic import Field as Constraint

from loopplan.base import limits
from loopplan.language.configs import ConfigCheck
from loopplan.language.diagnostics import CompileError
from loopplan.language.fields import Id
from loopplan.language.signatures import Signatures
from loopplan.language.steps.base import FAILURE, LazyModel, Node, Ports
from loopplan.language.typing_rules import ANY, INTEGER, required
from loopplan.language.values import Value


class FanOut(LazyModel):
    items: Value
    max_concurrency: Annotated[int, Constraint(ge=1, le=limits.FAN_OUT_ITEMS)] = 10
    join: Id


class FanOutNode(Node):
    label = "Fan-out"
    icon = "fan_out"
    syntaxes = ("graph",)

    type: Literal["fan_out"]
    fan_out: FanOut

    def ports(self, signatures: Signatures) -> Ports:
        try:
            item = signatures.at(self).type_of(self.fan_out.items).items or ANY
        except CompileError:
            item = ANY
        return {"item": {"item": item.model_copy(update={"required": True}), "index": INTEGER}, "failed": FAILURE}

    def check(self, config: ConfigCheck) -> None:
        config.value(self.fan_out.items, required("array"), "items")
        config.own_join(self.fan_out.join)

    def closing_join(self) -> str:
        return self.fan_out.join


NODE = FanOutNode
