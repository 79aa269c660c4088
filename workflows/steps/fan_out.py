"""`fan_out`"""

from typing import Any

from loopplan.base import limits
from loopplan.language.steps.fan_out import FanOutNode
from loopplan.language.typing_rules import required
from loopplan.language.values import Value
from workflows.kernel.machine import Machine, StepFailed
from workflows.kernel.state import Step
from workflows.steps import join

_ARRAY = required("array")


def enter(machine: Machine, step: Step, node: FanOutNode) -> None:
    items = items_of(machine, step, node.fan_out.items)
    join.fork(machine, step, items, node.fan_out.max_concurrency)
    # Items that are referred to are counted where they are kept.
    if node.fan_out.items.expr and step.id in machine.state.frames:
        machine.hold(machine.size_of(items), step)


def items_of(machine: Machine, step: Step, value: Value) -> list[Any]:
    items: list[Any] = machine.value(step, value, _ARRAY)
    if len(items) > limits.FAN_OUT_ITEMS:
        raise StepFailed(
            "limit.fan_out_items", f"there are {len(items):,} items; the limit is {limits.FAN_OUT_ITEMS:,}"
        )
    return items
