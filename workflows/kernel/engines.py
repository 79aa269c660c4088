"""How the kernel's behaviour differs between engine versions. All that older runs need is here.

Temporal rebuilds a run by replaying its history, so the same inputs must lead the kernel to the same commits for as
long as the run is open. A run therefore keeps the engine version that it was started with. To change what the kernel
does, raise ENGINE in `loopplan.model.messages`, add a field to `Engine`, and give the older engines the old value.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from loopplan.base import limits
from loopplan.base.lru_cache import LruCache
from loopplan.base.retries import DEFAULT_RETRY, NO_RETRY, RetryPolicy
from loopplan.language.evaluation import Meter, TooCostly
from loopplan.language.fields import Field
from loopplan.language.typing_rules import ANY
from loopplan.model.messages import ENGINE, Cause

_ITEM_BUDGET = 10_000
_OUTCOMES = {
    "failed": "failed",
    "rejected": "was rejected",
    "timed_out": "timed out",
    "exhausted": "used up its iterations",
}


def _outcome_in_words(cause: Cause) -> str:
    outcome = _OUTCOMES.get(cause.port or "", f'took the port "{cause.port}"')
    return f'step "{cause.step_id}" {outcome}'


@dataclass(frozen=True)
class Engine:
    describe_outcome: Callable[[Cause], str] = _outcome_in_words
    meter: type[Meter] = Meter
    notice_retry: RetryPolicy = DEFAULT_RETRY
    """For a notice to a member, when the node has no `retry`."""
    bounds_work: bool = True
    """Whether expressions count towards a commit's effort, and open steps and requests have limits."""
    ignores_unknown_signal_keys: bool = True
    shares_activities: bool = True
    """Whether one activity serves many jobs, and drives a stretch. If not, each job is an activity of its own name."""
    records_retries: bool = True
    keeps_records: bool = True
    """Whether its commits have all that a resume needs: outputs, items, failures and which of those were to blame."""
    believed_senders_times: bool = False
    """Whether its histories may have races that a signal's own `sentAt` decided."""


class _MeterOfRelease01(Meter):
    """Release 0.1.0 ran whole expressions in the CEL library, so a step failed wherever the library did."""

    # It had no limit, but what passes this one would not have finished within a workflow task.
    limit = 25 * limits.OPERATIONS
    numbers_for_people = False

    def __init__(self) -> None:
        super().__init__()
        self._items = 0
        self._readable = LruCache[int, Any](16)

    def begin_expression(self, values_read: Iterable[tuple[Field, Any]]) -> None:
        self._items = 0
        for field, value in values_read:
            if self._readable.get(id(value)) is not value and not _library_could_read(field, value):
                raise TooCostly("an expression cannot read a NUL character, a huge integer, or a time in an object")
            self._readable.keep(id(value), value)

    def count_items(self, items: int, macro: str) -> None:
        # It went through a `map` or a `filter` in pieces of a hundred, and each piece counted too.
        self._items += items + (1 + (items + 99) // 100 if macro in ("map", "filter") else 0)
        if self._items >= _ITEM_BUDGET:
            raise TooCostly("the expression goes through more than the limit of 9,800 list items")


def _library_could_read(field: Field, value: Any, *, in_object: bool = False) -> bool:
    if isinstance(value, list):
        return all(_library_could_read(field.items or ANY, item, in_object=in_object) for item in value)
    if isinstance(value, dict):
        fields = field.properties or {}
        return all(
            "\0" not in k and _library_could_read(fields.get(k, ANY), v, in_object=True) for k, v in value.items()
        )
    if isinstance(value, str):
        return "\0" not in value and not (in_object and field.type in ("timestamp", "duration"))
    return not isinstance(value, int) or field.type == "number" or -(2**63) <= value < 2**64


ENGINES = {
    1: Engine(
        describe_outcome=lambda cause: f'"{cause.step_id}" left by its "{cause.port}" port',
        meter=_MeterOfRelease01,
        notice_retry=NO_RETRY,
        bounds_work=False,
        ignores_unknown_signal_keys=False,
        shares_activities=False,
        records_retries=False,
        keeps_records=False,
        believed_senders_times=True,
    ),
    2: Engine(shares_activities=False, records_retries=False, keeps_records=False),
    ENGINE: Engine(),
}
