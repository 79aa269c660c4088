"""ISO 8601 durations and RFC 3339 times."""

import re
from datetime import UTC, date, datetime, time, timedelta

_NUMBER = r"([0-9]{1,12}(?:[.,][0-9]{1,9})?)"
_DURATION = re.compile(rf"P(?!$)(?:{_NUMBER}W)?(?:{_NUMBER}D)?(?:T(?!$)(?:{_NUMBER}H)?(?:{_NUMBER}M)?(?:{_NUMBER}S)?)?")
_UNIT_SECONDS = (604_800, 86_400, 3_600, 60, 1)
_MONTHS_OR_YEARS = re.compile(r"P[^T]*[YM]")
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d[Tt ]\d\d:\d\d:\d\d(\.\d{1,9})?([Zz]|[+-]\d\d:\d\d)", re.ASCII)
_DATE = re.compile(r"\d{4}-\d\d-\d\d", re.ASCII)
LONGEST = timedelta(days=36_500)


def parse_duration(text: str) -> timedelta:
    found = _DURATION.fullmatch(text)
    if not found:
        if _MONTHS_OR_YEARS.match(text):
            raise ValueError("months and years have no fixed length: write days (P30D), or minutes after T (PT5M)")
        raise ValueError("expected an ISO 8601 duration such as PT30S, PT2H or P1D")
    amounts = (float((amount or "0").replace(",", ".")) for amount in found.groups())
    seconds = sum(amount * unit for amount, unit in zip(amounts, _UNIT_SECONDS, strict=True))
    if seconds > LONGEST.total_seconds():
        raise ValueError("a duration may be at most 100 years")
    return timedelta(seconds=seconds)


def parse_timestamp(text: str) -> datetime:
    if not _TIMESTAMP.fullmatch(text):
        raise ValueError("expected an RFC 3339 time with its zone, such as 2030-01-31T09:00:00Z")
    try:
        return datetime.fromisoformat(text.upper()).astimezone(UTC)
    except OverflowError:
        raise ValueError("the time is out of range") from None


def parse_date(text: str) -> date:
    if not _DATE.fullmatch(text):
        raise ValueError("expected a date such as 2030-01-31")
    return date.fromisoformat(text)


def parse_past(text: str, now: datetime) -> datetime:
    """One end of the span that a list covers: a time, the start of a day in UTC, or a duration before now."""
    if _DATE.fullmatch(text):
        return datetime.combine(parse_date(text), time.min, UTC)
    if text.startswith("P"):
        return now - parse_duration(text)
    if not _TIMESTAMP.fullmatch(text):
        raise ValueError("expected a time such as 2030-01-31T09:00:00Z, a date, or how long ago, such as PT2H or P7D")
    return parse_timestamp(text)


def parse_until(text: str) -> timedelta | datetime:
    return parse_timestamp(text) if text[:1].isdigit() else parse_duration(text)


def format_duration(duration: timedelta) -> str:
    if duration < timedelta(0):
        raise ValueError("a duration cannot be negative")
    return f"PT{duration.total_seconds():f}".rstrip("0").rstrip(".") + "S"


def format_timestamp(moment: datetime) -> str:
    precision = "seconds" if not moment.microsecond else "microseconds" if moment.microsecond % 1000 else "milliseconds"
    return moment.astimezone(UTC).isoformat(timespec=precision).replace("+00:00", "Z")
