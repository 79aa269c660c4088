"""`join`: collects the branches of a `parallel` or a `fan_out`."""

from typing import Annotated, Literal

from pydantic import Field as Constraint

from loopplan.base import limits
from loopplan.language.configs import ConfigCheck
from loopplan.language.diagnostics import CompileError, suggest
from loopplan.language.fields import FieldName
from loopplan.language.signatures import Signatures
from loopplan.language.steps.base import FAILURE, LazyModel, Node, Ports
from loopplan.language.steps.parallel import ParallelNode
from loopplan.language.typing_rules import ANY, optional, record, required


class Join(LazyModel):
    mode: Literal["all", "any", "count"] = "all"
    count: Annotated[int, Constraint(ge=1, le=limits.FAN_OUT_ITEMS)] | None = None
    distinct_by: FieldName | None = None


class JoinNode(Node):
    label = "Join"
    icon = "join"
    syntaxes = ("graph",)
    entrances = ("in", "fail")

    type: Literal["join"]
    join: Join

    def ports(self, signatures: Signatures) -> Ports:
        one, opener = record(self.input), signatures.openers.get(self.id)
        if isinstance(opener, ParallelNode):
            some = record(dict.fromkeys(opener.parallel.branches, optional(one)))
            enough = record(dict.fromkeys(opener.parallel.branches, one)) if self.join.mode == "all" else some
        else:
            some = enough = required("array", items=one) if opener else ANY
        first = {"first": one} if self.join.mode == "any" else {}
        return {"completed": {"results": enough} | first, "failed": {"results": some} | FAILURE}

    def check(self, config: ConfigCheck) -> None:
        join, opener = self.join, config.signatures.openers.get(self.id)
        config.only_with("mode: count", join.mode == "count", "count", join.count)
        if isinstance(opener, ParallelNode) and (join.count or 0) > len(opener.parallel.branches):
            message = f'"{opener.id}" has only {len(opener.parallel.branches)} branches'
            config.report(("count",), "field.invalid", message)
        if join.distinct_by:
            with config.checking("distinctBy"):
                if join.distinct_by not in self.input:
                    hint = suggest(join.distinct_by, self.input, "inputs")
                    raise CompileError("ref.unknown", f'"{self.id}" takes no input "{join.distinct_by}"', hint)
                if not self.input[join.distinct_by].always_there:
                    raise CompileError(
                        "type.mismatch", f'"{join.distinct_by}" may be absent', "give it `required: true`"
                    )


NODE = JoinNode
