"""`parallel` in a list of steps: runs named branches at once, until enough of them have finished."""

from typing import Literal

from loopplan.language.configs import ConfigCheck
from loopplan.language.signatures import Signatures
from loopplan.language.steps.base import FAILURE, LazyModel, Node, Ports
from loopplan.language.typing_rules import STRING, required


class Branches(LazyModel):
    names: list[str]
    needed: int


class BranchesNode(Node):
    label = "Parallel"
    icon = "parallel"
    syntaxes = ()

    type: Literal["branches"]
    branches: Branches

    def ports(self, signatures: Signatures) -> Ports:
        finished = {"finished": required("array", items=STRING)}
        return {"completed": finished, "failed": finished | FAILURE, "rejected": finished | FAILURE}

    def check(self, config: ConfigCheck) -> None:
        names = self.branches.names
        if self.branches.needed > len(names):
            config.report((), "field.invalid", f"`join` asks for {self.branches.needed} of only {len(names)} branches")
        for name in {"completed", "failed", "rejected", "timed_out", "skipped"}.intersection(names):
            config.report((name,), "field.invalid", f'"{name}" is the name of a port', "pick another name")


NODE = BranchesNode
