"""Triggers: plans that start on a state write or on a schedule. Pure."""

from collections.abc import Iterator
from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, StringConstraints, ValidationInfo, field_validator, model_validator

from loopplan.base import clock
from loopplan.base.shapes import Key, Name, StrictModel, is_stored
from loopplan.language.fields import FieldName
from loopplan.language.values import Value
from loopplan.model import cron, event_values
from loopplan.model.directory import Listed, Timezone
from loopplan.model.paths import Pattern


class TriggerSource(StrictModel):
    """`{state, when?}` or `{cron, timezone?, overlap?}`."""

    state: Pattern | None = None
    when: Annotated[str, AfterValidator(event_values.check_when)] | None = None
    # The zone is declared before the expression, whose check needs it.
    timezone: Timezone | None = None
    cron: Annotated[str, StringConstraints(max_length=256)] | None = None
    # Unless it is given it is not stored, so that release 0.1.0 can read the trigger during an upgrade.
    overlap: Literal["skip", "allow"] | None = Field(None, exclude_if=lambda value: value is None)
    """What a tick does while an earlier tick's run is open. The default is `skip`."""

    @field_validator("cron")
    @classmethod
    def _can_fire(cls, text: str | None, info: ValidationInfo) -> str | None:
        if text is not None and not is_stored(info):
            cron.check(text, info.data.get("timezone"), clock.now())
        return text

    @model_validator(mode="after")
    def _is_one_of_two(self) -> Self:
        if (self.state is None) == (self.cron is None):
            raise ValueError("give either `state` or `cron`")
        if (self.when if self.cron else self.timezone or self.overlap) is not None:
            raise ValueError("`when` goes with `state`, and `timezone` and `overlap` go with `cron`")
        return self

    def ticks(self, after: datetime) -> Iterator[datetime]:
        return cron.ticks(self.cron, self.timezone, after) if self.cron else iter(())

    def next_tick(self, after: datetime) -> datetime:
        """The first tick after a time, or the end of the calendar if there is none."""
        return next(self.ticks(after), cron.END)


class Trigger(Listed):
    kind: Literal["Trigger"] = "Trigger"
    plan: Name
    source: TriggerSource
    input: dict[FieldName, Value] = {}
    key: Annotated[Key, AfterValidator(event_values.check_key)] | None = None
    """The run's business key, with placeholders."""

    @field_validator("key")
    @classmethod
    def _differs_between_ticks(cls, key: str | None, info: ValidationInfo) -> str | None:
        source = info.data.get("source")
        if key and "{{" not in key and source and source.cron and not is_stored(info):
            raise ValueError(
                "with a constant key the schedule would stop after its first successful run: leave `key` out, "
                "since `overlap: skip` already keeps runs apart, or put {{ event.value.scheduledAt }} in it"
            )
        return key


def tick_path(trigger_id: str, outcome: Literal["tick", "skipped", "missed"] = "tick") -> str:
    """Where a schedule writes. A tick is an event like any other, so it has error entries and redrive."""
    return f"/schedules/{trigger_id}/{outcome}"
