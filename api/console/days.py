"""The days that a list is filtered by, in the reader's time zone."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from typing import Annotated, Literal
from zoneinfo import ZoneInfo

from fastapi import Depends
from pydantic import Field, TypeAdapter, ValidationError

from loopplan.model.directory import Timezone

_Day = Annotated[date, Field(ge=date(1970, 1, 1), le=date(9000, 1, 1))] | Literal[""]
_ZONE = TypeAdapter[str](Timezone)


@dataclass(frozen=True)
class Days:
    """Both days are included. console.js fills in the zone."""

    since: _Day = ""
    until: _Day = ""
    zone: str = ""

    def span(self) -> dict[str, datetime | None]:
        return {"since": self._start(self.since, 0), "until": self._start(self.until, 1)}

    def query(self) -> dict[str, str]:
        return {
            "since": str(self.since),
            "until": str(self.until),
            "zone": self.zone if self.since or self.until else "",
        }

    def _start(self, day: date | Literal[""], later: int) -> datetime | None:
        if not day:
            return None
        try:
            return datetime.combine(day + timedelta(days=later), time.min, ZoneInfo(_ZONE.validate_python(self.zone)))
        except ValidationError:
            return datetime.combine(day + timedelta(days=later), time.min, UTC)


async def _days(since: _Day = "", until: _Day = "", zone: str = "") -> Days:
    return Days(since, until, zone)


TheDays = Annotated[Days, Depends(_days)]
