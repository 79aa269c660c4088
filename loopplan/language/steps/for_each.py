"""`forEach` in a list of steps: runs its body for each item, and collects the results."""

from contextlib import suppress
from typing import Literal

from loopplan.language.configs import ConfigCheck
from loopplan.language.diagnostics import CompileError
from loopplan.language.fields import Fields
from loopplan.language.signatures import Signatures
from loopplan.language.steps.base import FAILURE, LazyModel, Node, Ports
from loopplan.language.typing_rules import ANY, INTEGER, record, required
from loopplan.language.values import Value


class ForEach(LazyModel):
    items: Value
    item_name: str
    result: Value | None = None
    max_concurrency: int
    sequential: bool
    collect_failures: bool


class ForEachNode(Node):
    label = "For each"
    icon = "fan_out"
    syntaxes = ()

    type: Literal["for_each"]
    for_each: ForEach

    def ports(self, signatures: Signatures) -> Ports:
        result = item = self.names_inside(signatures)[self.for_each.item_name]
        if self.for_each.result:
            result = ANY
            with suppress(CompileError):
                result = signatures.at_end(self).type_of(self.for_each.result)
        failure = record({"index": INTEGER, "item": item} | FAILURE)
        lists = {"results": required("array", items=result if result.always_there else ANY)}
        lists["failures"] = required("array", items=failure)
        return {"completed": lists, "failed": lists | FAILURE, "rejected": lists | FAILURE}

    def names_inside(self, signatures: Signatures) -> Fields:
        item = ANY
        with suppress(CompileError):
            item = signatures.at(self).type_of(self.for_each.items).items or ANY
        return {self.for_each.item_name: item.model_copy(update={"required": True}), "index": INTEGER}

    def check(self, config: ConfigCheck) -> None:
        config.value(self.for_each.items, required("array"))


NODE = ForEachNode
