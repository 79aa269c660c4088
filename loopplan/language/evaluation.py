"""What working out a path, a text and an expression share: how it fails, and how its cost is limited."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

from loopplan.base import limits

MISSING: Any = object()
CHARACTERS_BUILT = 8
"""How many characters of new text count as one operation. This is also what bounds memory."""
CHARACTERS_READ = 256


class EvaluationFailed(Exception):
    """A value could not be worked out from this run's data."""


class TooCostly(EvaluationFailed):
    """Unlike other failures, this one ends the evaluation even inside `||` or `exists`."""


def too_deep() -> TooCostly:
    return TooCostly(f"the value is nested deeper than the limit of {limits.COMPUTED_NESTING} levels")


class Meter:
    """Counts the operations of one step, or of one trigger's test.

    The count depends on the plan and the data alone, so that every worker refuses the same work, at the same point.
    An operation stands for about a tenth of a microsecond. The kernel has a subclass for the runs of release 0.1.0,
    which is what the members other than `charge` are for.
    """

    limit = limits.OPERATIONS
    numbers_for_people = True

    def __init__(self) -> None:
        self.used = 0

    def charge(self, operations: int) -> None:
        if self.used + operations > self.limit:
            raise TooCostly(f"working this out would take more than the limit of {self.limit:,} operations")
        self.used += operations

    def begin_expression(self, values_read: Iterable[tuple[Any, Any]]) -> None:
        """An expression is about to be evaluated. It names these values, each of which comes after its field."""

    def count_items(self, items: int, macro: str) -> None:
        """A macro is about to go through so many items."""


def dig(data: Mapping[str, Any], path: Sequence[str]) -> Any:
    value: Any = data
    for name in path:
        if not isinstance(value, dict) or name not in value:
            return MISSING
        value = value[name]
    return value


def check_nesting(value: Any, meter: Meter) -> None:
    level = [value]
    for _ in range(limits.COMPUTED_NESTING + 1):
        containers = [one.values() if type(one) is dict else one for one in level if type(one) in (list, dict)]
        if not containers:
            return
        meter.charge(sum(map(len, containers)) // 2)
        level = list(chain.from_iterable(containers))
    raise too_deep()
