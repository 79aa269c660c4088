"""One value as the text of its control, and that text as a value. A mistake raises ValueError, worded for the user."""

import re
from datetime import UTC, datetime, timedelta, tzinfo
from decimal import Decimal
from typing import Any

from api.console.values import exact_number
from loopplan.base import jsontext
from loopplan.language.times import format_timestamp, parse_duration, parse_timestamp

_UNITS = {"d": ("P{}D", 86400), "h": ("PT{}H", 3600), "min": ("PT{}M", 60), "s": ("PT{}S", 1)}
# An input method for Chinese types these in their wide forms.
_NARROW = str.maketrans("０１２３４５６７８９．。，＋－−", "0123456789..,+--")
_NUMBER = re.compile(r"[+-]?(\d{1,100}\.?\d{0,100}|\.\d{1,100})([eE][+-]?\d{1,3})?", re.ASCII)
_WHOLE_NUMBER = re.compile(r"[+-]?\d+")
_LOCAL_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d(:\d\d(\.\d{1,3})?)?", re.ASCII)


def read_number(text: str, whole: bool = False) -> float:
    text = text.translate(_NARROW)
    if "," in text:
        # "3,000" is three thousand to some people, and three to others.
        raise ValueError("write the number without commas, such as 3000 or 3.5")
    if not _NUMBER.fullmatch(text):
        raise ValueError("expected a number")
    if _WHOLE_NUMBER.fullmatch(text):
        return int(text)
    if whole:
        raise ValueError("expected a whole number, in digits only")
    if Decimal(repr(number := float(text))) != Decimal(text):
        raise ValueError("this number has more digits than can be stored exactly")
    return number


def read_json(text: str) -> Any:
    try:
        return jsontext.parse(text)
    except ValueError as error:
        raise ValueError(f"expected JSON: {error}") from None


def write_duration(value: str) -> tuple[str, str]:
    """An amount, and the largest unit in which it is whole."""
    span = parse_duration(value)
    unit = next((name for name, (_, size) in _UNITS.items() if not span % timedelta(seconds=size)), "s")
    return exact_number(span.total_seconds() / _UNITS[unit][1]), unit


def read_duration(text: str, unit: str) -> str:
    if text.startswith("P"):
        return text
    if unit not in _UNITS:
        raise ValueError("choose a unit")
    if (amount := read_number(text)) < 0:
        raise ValueError("a duration cannot be negative")
    return _UNITS[unit][0].format(exact_number(amount))


def write_time(value: str, zone: tzinfo) -> str:
    """As a `datetime-local` control sends it."""
    moment = parse_timestamp(value)
    try:
        moment = moment.astimezone(zone)
    except OverflowError:
        return ""
    return moment.replace(tzinfo=None).isoformat(timespec="seconds" if moment.second else "minutes")


def read_time(text: str, zone: tzinfo) -> str:
    if not _LOCAL_TIME.fullmatch(text):
        return text
    local = datetime.fromisoformat(text)
    try:
        moment = local.replace(tzinfo=zone).astimezone(UTC)
        exists = moment.astimezone(zone).replace(tzinfo=None) == local
    except OverflowError:
        raise ValueError("the time is out of range") from None
    if not exists:
        raise ValueError("the clocks go forward that night, so this time does not exist")
    return format_timestamp(moment)
