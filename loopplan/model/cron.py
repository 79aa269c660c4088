"""Cron expressions, and the times at which they tick. Pure."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
END = datetime(2200, 1, 1, tzinfo=UTC)
"""No tick is computed from this time on, which bounds the search for one."""

_WORDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_MONTHS = "JANUARY FEBRUARY MARCH APRIL MAY JUNE JULY AUGUST SEPTEMBER OCTOBER NOVEMBER DECEMBER"
_WEEKDAYS = "SUNDAY MONDAY TUESDAY WEDNESDAY THURSDAY FRIDAY SATURDAY"
_UNIT_SECONDS = {"d": "86400", "h": "3600", "m": "60", "s": "1", "ms": "1e-3", "us": "1e-6", "µs": "1e-6", "ns": "1e-9"}
_AMOUNT = re.compile(r"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)([muµn]s|[dhms])")
_RANGE = re.compile(r"(?:\*|([0-9]+)(?:-([0-9]+))?)(?:/(0*[1-9][0-9]*))?")
# Without a space before it, as in "MON#2", the sign means the second Monday.
_COMMENT = re.compile(r"\s#.*", re.DOTALL)
_ZONE_PREFIX = re.compile(r"(?:CRON_)?TZ=(\S+) ")


@dataclass(frozen=True)
class Interval:
    """Ticks at every multiple of a number of seconds since 1970, plus an offset."""

    seconds: int
    offset: int

    def ticks(self, after: datetime) -> Iterator[datetime]:
        elapsed = (max(after, _EPOCH) - _EPOCH) // timedelta(seconds=1)
        first = elapsed + self.seconds - (elapsed - self.offset) % self.seconds
        return (_EPOCH + timedelta(seconds=at) for at in range(first, int(END.timestamp()), self.seconds))


@dataclass(frozen=True)
class CronFields:
    """Ticks as crontab does. Seconds and years are kept apart, since cronsim handles clock changes for five fields."""

    five_fields: str
    seconds: list[int]
    years: list[int]
    zone: ZoneInfo

    def ticks(self, after: datetime) -> Iterator[datetime]:
        latest = min(max(after, _EPOCH), END).astimezone(UTC)
        for minute in self._minutes(latest - timedelta(minutes=1)):
            for second in self.seconds:
                # Starting inside an hour that the clocks repeat, cronsim also gives times from its first pass.
                if (tick := minute + timedelta(seconds=second)) > latest:
                    latest = tick
                    yield tick

    def _minutes(self, after: datetime) -> Iterator[datetime]:
        minutes = CronSim(self.five_fields, after.astimezone(self.zone))
        while (minute := next(minutes, None)) and minute.year <= self.years[-1]:
            if minute.year in self.years:
                yield minute.astimezone(UTC)
            else:
                year = next(year for year in self.years if year > minute.year)
                minutes = CronSim(self.five_fields, datetime(year - 1, 12, 31, 23, 59, tzinfo=self.zone))


def check(text: str, timezone: str | None, now: datetime) -> None:
    """Raise ValueError unless a new trigger may have this schedule."""
    words = _COMMENT.sub("", text).split()
    if _ZONE_PREFIX.match(text):
        raise ValueError("give the time zone in `timezone`, not in the expression")
    if len(words) == 6:
        # Some schedulers take the first of six fields for seconds, and others the last for the year.
        raise ValueError("six fields are ambiguous: write five fields, or seven with seconds first and the year last")
    schedule = _parse(words, timezone)
    if isinstance(schedule, Interval):
        if timezone not in (None, "UTC"):
            raise ValueError(
                '"@every" counts elapsed time, so a time zone has no effect on it: leave `timezone` out, '
                'or write local times, such as "0 */6 * * *"'
            )
        if any(_seconds(part) % 1 for part in words[1].split("/")):
            raise ValueError("an interval must be a whole number of seconds")
    if next(schedule.ticks(now), None) is None:
        raise ValueError("this schedule would never fire: no date from now on matches it")


def ticks(text: str, timezone: str | None, after: datetime) -> Iterator[datetime]:
    """The ticks that are later than a time, in order and in UTC.

    This also reads what only release 0.1.0 accepted: a zone before the fields, six fields that end in the year, a
    comment that has no space before it, and a plus sign before a number.
    """
    if prefix := _ZONE_PREFIX.match(text):
        text, timezone = text[prefix.end() :], timezone or prefix[1]
    with suppress(_NoSuchDay):
        try:
            schedule = _parse(_COMMENT.sub("", text).split(), timezone)
        except ValueError:
            schedule = _parse(text.partition("#")[0].replace("+", "").split(), timezone)
        yield from schedule.ticks(after)


class _NoSuchDay(ValueError):
    """Each field is valid, but none of the months has any of the days."""


def _parse(words: list[str], timezone: str | None) -> Interval | CronFields:
    match words:
        case ["@every", length]:
            interval, _, offset = length.partition("/")
            if _seconds(interval) < 1:
                raise ValueError("an interval must be at least one second")
            return Interval(int(_seconds(interval)), int(_seconds(offset or "0")))
        case [word] if word in _WORDS:
            return _parse(_WORDS[word].split(), timezone)
        case [_, _, _, _, _]:
            return _parse(["0", *words, "*"], timezone)
        case [_, _, _, _, _, _]:
            return _parse(["0", *words], timezone)
        case [second, minute, hour, day, month, weekday, year]:
            fields = [minute, hour, day, _abbreviated(month, _MONTHS, 3), _abbreviated(weekday, _WEEKDAYS, 2)]
            seconds, years = _numbers(second, "second", 0, 59), _numbers(year, "year", 2000, END.year - 1)
            return CronFields(_checked(fields), seconds, years, ZoneInfo(timezone or "UTC"))
    raise ValueError('expected five fields, such as "0 9 * * MON-FRI", or a word such as "@daily" or "@every 30m"')


def _checked(fields: list[str]) -> str:
    names = ("minute", "hour", "day of the month", "month", "day of the week")
    for index, (name, field) in enumerate(zip(names, fields, strict=True)):
        try:
            CronSim(" ".join(field if other == index else "*" for other in range(5)), _EPOCH)
        # cronsim raises the last two for a step after a list of mixed terms, such as "MON#2/2".
        except (CronSimError, AssertionError, TypeError):
            raise ValueError(f'"{field}" is not a valid {name}') from None
    try:
        CronSim(" ".join(fields), _EPOCH)
    except CronSimError:
        raise _NoSuchDay("this schedule would never fire: none of its months has that day") from None
    return " ".join(fields)


def _abbreviated(field: str, names: str, shortest: int) -> str:
    """The field with each name, such as "Monday", cut to the three letters that cronsim reads."""

    def cut(word: re.Match[str]) -> str:
        return next((name[:3] for name in names.split() if name.startswith(word[0])), word[0])

    return re.sub(f"[A-Z]{{{shortest},}}", cut, field.upper())


def _numbers(field: str, name: str, low: int, high: int) -> list[int]:
    numbers: set[int] = set()
    for term in field.split(","):
        if found := _RANGE.fullmatch(term):
            start, end, step = found.groups()
            first, last = int(start or low), int(end or (high if step or not start else start))
        if not (found and low <= first <= last <= high):
            raise ValueError(f'"{field}" is not a valid {name}')
        numbers.update(range(first, last + 1, int(step or 1)))
    return sorted(numbers)


def _seconds(text: str) -> Decimal:
    if text != "0" and (not text or _AMOUNT.sub("", text)):
        raise ValueError('expected an interval such as "@every 45s", "@every 1h30m" or "@every 2d"')
    total = sum((Decimal(amount) * Decimal(_UNIT_SECONDS[unit]) for amount, unit in _AMOUNT.findall(text)), Decimal())
    return min(total, Decimal(END.timestamp()))
