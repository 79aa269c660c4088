"""`parallel`: starts named branches, which end at a join."""

from typing import Annotated, Literal

from pydantic import Field as Constraint

from loopplan.language.configs import ConfigCheck
from loopplan.language.fields import Id
from loopplan.language.signatures import Signatures
from loopplan.language.steps.base import LazyModel, Node, Ports


class Parallel(LazyModel):
    branches: Annotated[list[Id], Constraint(min_length=1)]
    join: Id


class ParallelNode(Node):
    label = "Parallel"
    icon = "parallel"
    syntaxes = ("graph",)

    type: Literal["parallel"]
    parallel: Parallel

    def ports(self, signatures: Signatures) -> Ports:
        return {branch: {} for branch in self.parallel.branches}

    def check(self, config: ConfigCheck) -> None:
        config.distinct("branches", self.parallel.branches)
        config.own_join(self.parallel.join)

    def closing_join(self) -> str:
        return self.parallel.join


NODE = ParallelNode
