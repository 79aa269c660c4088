"""`call_plan`: runs another plan as a child run."""

from typing import Annotated, Literal

from pydantic import Field as Constraint

from loopplan.base import limits
from loopplan.base.shapes import Name
from loopplan.language.configs import ConfigCheck
from loopplan.language.fields import Fields
from loopplan.language.signatures import Signatures
from loopplan.language.steps.base import LazyModel, Node, Ports, completed_or_failed
from loopplan.language.typing_rules import misfit, record


class CallPlan(LazyModel):
    plan: Name
    version: Annotated[int, Constraint(ge=1, lt=2**31)] | None = None


class CallPlanNode(Node):
    label = "Child plan"
    icon = "call_plan"
    takes_with = True

    type: Literal["call_plan"]
    call_plan: CallPlan

    def takes(self, signatures: Signatures) -> Fields | None:
        return self.input or (callee.input if (callee := signatures.callees.get(self.id)) else None)

    def ports(self, signatures: Signatures) -> Ports:
        return completed_or_failed(callee.output if (callee := signatures.callees.get(self.id)) else None)

    def check(self, config: ConfigCheck) -> None:
        if not (callee := config.signatures.callees.get(self.id)):
            return
        if callee.depth > limits.CALL_DEPTH:
            message = f"plans call each other deeper than the limit of {limits.CALL_DEPTH} levels"
            config.report(("plan",), "field.invalid", message)
        if self.input and (reason := misfit(record(self.input), record(callee.input))):
            message = f'this is not the input of "{self.call_plan.plan}": {reason}'
            config.report_input("type.mismatch", message, "leave `input` out, and the node takes the called plan's")


NODE = CallPlanNode
