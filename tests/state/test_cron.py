from datetime import UTC, datetime
from itertools import islice

import pytest

from loopplan.model import cron

NEW_YORK = "America/New_York"


def at(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


@pytest.mark.parametrize(
    ("text", "zone", "after", "expected"),
    [
        ("30 2 * * *", NEW_YORK, "2027-03-13", ["2027-03-13 07:30", "2027-03-14 07:00", "2027-03-15 06:30"]),
        ("30 1 * * *", NEW_YORK, "2027-11-06", ["2027-11-06 05:30", "2027-11-07 05:30", "2027-11-08 06:30"]),
        ("30 1 * * *", NEW_YORK, "2027-11-07 06:15", ["2027-11-08 06:30"]),
        ("0 2,3 * * *", NEW_YORK, "2027-03-14", ["2027-03-14 07:00", "2027-03-15 06:00"]),
        ("@hourly", NEW_YORK, "2027-11-07 04:30", ["2027-11-07 05:00", "2027-11-07 06:00", "2027-11-07 07:00"]),
        ("@daily", "America/Santiago", "2027-09-04 12:00", ["2027-09-05 04:00", "2027-09-06 03:00"]),
        ("15 30 1 * * * *", NEW_YORK, "2027-11-07", ["2027-11-07 05:30:15", "2027-11-08 06:30:15"]),
        ("15 30 2 * * * *", NEW_YORK, "2027-03-14", ["2027-03-14 07:00:15", "2027-03-15 06:30:15"]),
        ("0 9 1 * MON", None, "2027-03-28", ["2027-03-29 09:00", "2027-04-01 09:00", "2027-04-05 09:00"]),
        ("0 9 * * MON#2", None, "2027-01-01", ["2027-01-11 09:00", "2027-02-08 09:00"]),
        ("0 9 L * *", None, "2027-02-01", ["2027-02-28 09:00"]),
        ("0 0 29 2 *", None, "2027-01-01", ["2028-02-29", "2032-02-29"]),
        ("0 9 * june mo-Tuesday", None, "2027-01-01", ["2027-06-01 09:00", "2027-06-07 09:00"]),
        ("*/20 * * * * * *", None, "2027-01-01 00:00:20", ["2027-01-01 00:00:40", "2027-01-01 00:01"]),
        ("0 0 0 1 1 * 2030,2090", "Asia/Tokyo", "2027-01-01", ["2029-12-31 15:00", "2089-12-31 15:00"]),
        ("@every 1h30m", None, "2027-01-01", ["2027-01-01 01:30", "2027-01-01 03:00"]),
        ("@every 1d/3h", None, "2027-01-01", ["2027-01-01 03:00", "2027-01-02 03:00"]),
        ("0 9 * * * # daily", None, "2027-01-01", ["2027-01-01 09:00"]),
        # Only release 0.1.0 accepted these.
        ("0 9 * * MON#6", None, "2027-01-01", ["2027-01-04 09:00", "2027-01-11 09:00"]),
        ("@every 24h", "Asia/Shanghai", "2027-01-01", ["2027-01-02"]),
        ("CRON_TZ=Asia/Tokyo 0 9 * * * 2028", None, "2027-01-01", ["2028-01-01", "2028-01-02"]),
    ],
)
def test_a_schedule_ticks_at_the_times_that_crontab_gives(text, zone, after, expected):
    assert list(islice(cron.ticks(text, zone, at(after)), len(expected))) == list(map(at, expected))


@pytest.mark.parametrize("text", ["30 1 * * *", "0,30 2 * * *", "*/30 1-3 * * *", "0,30 0 2 * * * *", "@every 7h"])
@pytest.mark.parametrize("after", ["2027-03-13", "2027-11-06"])
def test_going_on_from_each_tick_gives_the_same_ticks_as_one_listing(text, after):
    listed = list(islice(cron.ticks(text, NEW_YORK, at(after)), 20))
    assert [next(cron.ticks(text, NEW_YORK, tick)) for tick in listed[:-1]] == listed[1:]


@pytest.mark.parametrize("text", ["0 0 31 2 *", "0 0 30,31 FEB *", "0 0 0 1 1 * 2020", "0 0 0 29 2 * 2029-2031"])
def test_a_schedule_that_can_never_fire_is_refused_and_has_no_ticks(text):
    with pytest.raises(ValueError, match="never fire"):
        cron.check(text, None, at("2027-01-01"))
    assert list(cron.ticks(text, None, at("2027-01-01"))) == []


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "five fields"),
        ("@reboot", "five fields"),
        ("0 25 * * *", "not a valid hour"),
        ("0 9 * * MON#6", "day of the week"),
        ("0 9 * * MON#2/2", "day of the week"),
        ("60 * * * * * *", "second"),
        ("@every 500ms", "one second"),
        ("@every 1.5s", "whole number"),
        ("@every soon", "expected an interval"),
        ("@every " + "9" * 200 + "d", "never fire"),
        ("CRON_TZ=UTC 0 9 * * *", "`timezone`"),
    ],
)
def test_a_faulty_expression_is_refused_with_its_cause(text, cause):
    with pytest.raises(ValueError, match=cause):
        cron.check(text, None, at("2027-01-01"))


@pytest.mark.parametrize("text", ["* * * * *", "@every 1s"])
def test_the_ends_of_the_calendar_are_no_error(text):
    assert next(cron.ticks(text, NEW_YORK, at("0001-01-01"))).year >= 1970
    assert list(cron.ticks(text, "Asia/Tokyo", at("9999-12-31"))) == []
