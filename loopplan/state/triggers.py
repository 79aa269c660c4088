"""Triggers: plans that start on a state write or on a schedule. Pure."""

from typing import Annotated, Literal, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import AfterValidator, StringConstraints, model_validator

from loopplan.directory.documents import Label, Listed
from loopplan.language.fields import FieldName
from loopplan.language.values import Value
from loopplan.shapes import Key, Name, Written
from loopplan.state import event_values
from loopplan.state.paths import Pattern

_CRON_WORDS = ("@hourly", "@daily", "@weekly", "@monthly", "@yearly")


def _cron(text: str) -> str:
    # Temporal reads a sixth field as the year, where many other schedulers take the first of six for seconds.
    if len(text.split()) not in (5, 7) and text not in _CRON_WORDS and not text.startswith("@every "):
        raise ValueError('expected five fields, such as "0 9 * * MON-FRI", or a word such as "@daily" or "@every 30m"')
    return text


def _timezone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError("expected the name of a time zone, such as UTC or Asia/Shanghai") from None
    return name


class Source(Written):
    """`{state, when?}` or `{cron, timezone?}`."""

    state: Pattern | None = None
    when: Annotated[str, AfterValidator(event_values.check_when)] | None = None
    cron: Annotated[str, StringConstraints(max_length=256), AfterValidator(_cron)] | None = None
    timezone: Annotated[Label, AfterValidator(_timezone)] | None = None

    @model_validator(mode="after")
    def _is_one_of_two(self) -> Self:
        if (self.state is None) == (self.cron is None):
            raise ValueError("give either `state` or `cron`")
        if (self.when if self.cron else self.timezone) is not None:
            raise ValueError("`when` goes with `state`, and `timezone` with `cron`")
        return self


class Trigger(Listed):
    kind: Literal["Trigger"] = "Trigger"
    plan: Name
    source: Source
    input: dict[FieldName, Value] = {}
    key: Annotated[Key, AfterValidator(event_values.check_key)] | None = None
    """The run's business key, with placeholders."""


def tick_path(trigger_id: str) -> str:
    """Where a schedule writes. A tick is an event like any other, so it has error entries and redrive."""
    return f"/schedules/{trigger_id}/tick"
