"""`loop`: repeats its body, up to a limit."""

from typing import Annotated, Literal

from pydantic import Field as Constraint

from loopplan.base import limits
from loopplan.language.configs import ConfigCheck
from loopplan.language.signatures import Signatures
from loopplan.language.steps.base import FAILURE, LazyModel, Node, Ports
from loopplan.language.typing_rules import INTEGER


class Loop(LazyModel):
    max_iterations: Annotated[int, Constraint(ge=1, le=limits.LOOP_PASSES)]
    while_: Annotated[str | None, Constraint(alias="while")] = None


class LoopNode(Node):
    label = "Loop"
    icon = "loop"
    syntaxes = ("graph",)
    entrances = ("in", "next")

    type: Literal["loop"]
    loop: Loop

    def ports(self, signatures: Signatures) -> Ports:
        return {"body": {"index": INTEGER}, "completed": {}, "exhausted": {}, "failed": FAILURE}

    def check(self, config: ConfigCheck) -> None:
        if self.loop.while_ is not None:
            with config.checking("while"):
                config.environment.check_test(self.loop.while_)

    def cannot_fire(self, port: str) -> bool:
        return port == "completed" and self.loop.while_ is None


NODE = LoopNode
