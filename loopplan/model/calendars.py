"""Calendars: which days are worked, for waits and deadlines that count business days. Pure."""

from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta
from itertools import count, islice
from typing import TYPE_CHECKING, Annotated, Literal
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, Field, ValidationInfo, field_validator

from loopplan.base.shapes import is_stored
from loopplan.language.diagnostics import suggest
from loopplan.language.times import parse_date
from loopplan.model.directory import Label, Listed, Timezone

if TYPE_CHECKING:
    from holidays import HolidayBase

_WEEK = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_WEEKDAYS = {spelling: number for number, name in enumerate(_WEEK) for spelling in (name, name[:3])}


def _date(text: str) -> str:
    return parse_date(text).isoformat()


def _date_or_weekday(text: str) -> str:
    if text[:1].isdigit():
        return _date(text)
    if text.lower() not in _WEEKDAYS:
        raise ValueError("expected one day of the week, such as mon or Monday, or a date such as 2030-01-31")
    return text


def _holidays(country: str | None, subdivision: str | None = None) -> "HolidayBase":
    # Imported here, so that a process that meets no calendar does not wait for it.
    import holidays

    return holidays.country_holidays(country, subdivision) if country else holidays.HolidayBase()


class Calendar(Listed):
    """The days on which a team works."""

    kind: Literal["Calendar"] = "Calendar"
    timezone: Timezone
    country: Annotated[
        Label | None, Field(description="An ISO 3166 code, such as CN. It gives the weekend and the holidays.")
    ] = None
    subdivision: Annotated[Label | None, Field(description="A state or region with holidays of its own.")] = None
    closed: Annotated[
        list[Annotated[str, AfterValidator(_date), Field(json_schema_extra={"format": "date"})]],
        Field(max_length=1000, description="Dates that are not worked."),
    ] = []
    workdays: Annotated[
        list[Annotated[str, AfterValidator(_date_or_weekday)]],
        Field(
            max_length=1000,
            description="Dates that are worked, even if they are holidays, and days of the week, such as mon, "
            "which replace the country's working week.",
        ),
    ] = []

    @field_validator("country")
    @classmethod
    def _is_a_country(cls, country: str | None, info: ValidationInfo) -> str | None:
        if country is None or is_stored(info):
            return country
        from holidays.registry import COUNTRIES

        codes = {name.upper(): names[1] for names in COUNTRIES.values() for name in names}
        meant = codes.get(country.upper().replace(" ", ""))
        if not (meant and country.isupper() and len(country) <= 3 and country in codes):
            hint = f'did you mean "{meant}"?' if meant else "write its ISO 3166 code, such as CN, DE or US"
            raise ValueError(f'no holidays are known for the country "{country}": {hint}')
        return country

    @field_validator("subdivision")
    @classmethod
    def _is_in_the_country(cls, subdivision: str | None, info: ValidationInfo) -> str | None:
        if subdivision and info.data.get("country", "") is None:
            raise ValueError("a subdivision needs a `country`")
        if subdivision and (country := info.data.get("country")) and not is_stored(info):
            table = _holidays(country)
            if subdivision not in (known := (*table.subdivisions, *table.subdivisions_aliases)):
                hint = suggest(subdivision, known, "subdivisions")
                raise ValueError(f'no holidays are known for "{subdivision}" in {country}: {hint}')
        return subdivision

    @field_validator("workdays")
    @classmethod
    def _are_not_closed(cls, workdays: list[str], info: ValidationInfo) -> list[str]:
        if both := set(workdays).intersection(info.data.get("closed", ())):
            raise ValueError(f"{min(both)} is in `closed` too")
        return workdays

    def after(self, start: datetime, business_days: int) -> datetime:
        """The same local time of day, on that many working days after the start's local date. It is given in UTC.

        A time that the clocks skip on that day moves on by as much as they do. One that they repeat means the first.
        """
        local = start.astimezone(ZoneInfo(self.timezone))
        day = next(islice(self._working_days(local.date()), business_days - 1, None))
        return datetime.combine(day, local.timetz()).replace(fold=0).astimezone(UTC)

    def _working_days(self, after: date) -> Iterator[date]:
        """Every week has a working day, but for holidays and a limited number of closed dates, so no gap is long."""
        table = _holidays(self.country, self.subdivision)
        closed, worked = set(self.closed), set(self.workdays)
        week = {_WEEKDAYS[name] for name in map(str.lower, worked) if name in _WEEKDAYS}
        for day in (after + timedelta(days) for days in count(1)):
            # Looking a day up fills in its year, and with that the days that are worked on a weekend.
            is_holiday = day in table
            if week:
                usual = day in table.weekend_workdays or (day.weekday() in week and not is_holiday)
            else:
                usual = table.is_working_day(day)
            if day.isoformat() in worked or (usual and day.isoformat() not in closed):
                yield day
