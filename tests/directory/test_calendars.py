import json
from datetime import UTC, date, datetime, timedelta

import pytest

from loopplan.model.calendars import Calendar
from tests.support.deployment import loopplan, ok, refusal

CHINA = {"timezone": "Asia/Shanghai", "country": "CN"}
GERMANY = {"timezone": "Europe/Berlin", "country": "DE"}
EGYPT = {"timezone": "Africa/Cairo", "country": "EG"}
US = {"timezone": "America/New_York", "country": "US"}
COUNTS = {
    "a weekend": (CHINA, "2025-03-07T15:30+08", 1, "2025-03-10T15:30+08"),
    "a start on a weekend": (CHINA, "2025-03-08T15:30+08", 1, "2025-03-10T15:30+08"),
    "the local date counts": (CHINA, "2025-03-06T20:00Z", 1, "2025-03-10T04:00+08"),
    "a week of holidays": (CHINA, "2025-09-30T09:00+08", 1, "2025-10-09T09:00+08"),
    "a Sunday that is worked": (CHINA, "2025-09-26T09:00+08", 1, "2025-09-28T09:00+08"),
    "a Saturday worked for next year's holiday": (CHINA, "2011-12-30T09:00+08", 1, "2011-12-31T09:00+08"),
    "next year's holiday observed in this one": (US, "2021-12-30T09:00-05", 1, "2022-01-03T09:00-05"),
    "a weekend of Friday and Saturday": (EGYPT, "2025-02-06T09:00+02", 1, "2025-02-09T09:00+02"),
    "no regional holiday": (GERMANY, "2025-01-03T09:00+01", 1, "2025-01-06T09:00+01"),
    "a regional holiday": (GERMANY | {"subdivision": "BY"}, "2025-01-03T09:00+01", 1, "2025-01-07T09:00+01"),
    "a clock change": (GERMANY, "2025-03-28T09:00+01", 2, "2025-04-01T09:00+02"),
    "a time that is skipped": (GERMANY | {"workdays": ["sun"]}, "2025-03-28T02:30+01", 1, "2025-03-30T03:30+02"),
    "a time that is repeated": (GERMANY | {"workdays": ["sun"]}, "2025-10-24T02:30+02", 1, "2025-10-26T02:30+02"),
    "a closed date": (CHINA | {"closed": ["2025-03-10"]}, "2025-03-07T09:00+08", 1, "2025-03-11T09:00+08"),
    "a holiday that is worked": (CHINA | {"workdays": ["2025-10-02"]}, "2025-09-30T09:00+08", 2, "2025-10-09T09:00+08"),
    "a week of its own": (GERMANY | {"workdays": ["Thursday", "sat"]}, "2025-04-28T09:00+02", 2, "2025-05-08T09:00+02"),
    "moved days in such a week": (CHINA | {"workdays": ["mon"]}, "2025-09-26T09:00+08", 1, "2025-09-28T09:00+08"),
}
MISTAKES = {
    "timezone: Beijing, country: CN": "expected the name of a time zone",
    "timezone: UTC, subdivision: BY": "a subdivision needs a `country`",
    "timezone: UTC, country: cn": 'did you mean "CN"?',
    "timezone: UTC, country: United States": 'did you mean "US"?',
    "timezone: UTC, country: NYSE": "write its ISO 3166 code",
    "timezone: UTC, country: DE, subdivision: Bayer": 'did you mean "Bayern"?',
    "timezone: UTC, country: CN, closed: [03/08/2027]": "expected a date such as",
    "timezone: UTC, country: CN, closed: [2027-02-30]": "day",
    "timezone: UTC, country: CN, workdays: [mon-fri]": "expected one day of the week",
    "timezone: UTC, country: CN, closed: [2027-03-08], workdays: [2027-03-08]": "2027-03-08 is in `closed` too",
}


@pytest.mark.parametrize(("calendar", "start", "days", "end"), COUNTS.values(), ids=COUNTS)
def test_business_days_end_at_the_same_local_time(calendar, start, days, end):
    found = Calendar(**calendar).after(datetime.fromisoformat(start), days)
    assert (found, found.tzinfo) == (datetime.fromisoformat(end), UTC)


def test_the_longest_count_ends_in_the_emptiest_calendar():
    closed = [str(date(2030, 1, 2) + timedelta(weeks=week)) for week in range(1000)]
    calendar, start = Calendar(**CHINA, workdays=["wed"], closed=closed), datetime(2030, 1, 1, tzinfo=UTC)
    assert 2068 <= calendar.after(start, 1000).year <= 2070


def test_validate_names_each_mistake_in_a_calendar(tmp_path):
    (tmp_path / "all.yaml").write_text("".join(f"--- {{kind: Calendar, id: a, {keys}}}\n" for keys in MISTAKES))
    found = json.loads(loopplan("validate", tmp_path, "--json").stdout)["diagnostics"]
    for one, expected in zip(found, MISTAKES.values(), strict=True):
        assert expected in one["message"]


def test_a_calendar_is_applied_read_and_removed(admin, tmp_path):
    (tmp_path / "office.yaml").write_text(
        "kind: Calendar\nid: office\ntimezone: Asia/Shanghai\ncountry: CN\nclosed: [2027-03-08]\n"
    )
    assert admin.cli("apply", tmp_path).stdout == "calendar office\n"
    office = {"kind": "Calendar", "id": "office", **CHINA, "closed": ["2027-03-08"], "workdays": []}
    assert ok(admin.get("/api/calendars"))["items"] == [office]
    assert refusal(admin.put("/api/calendars/office", json=CHINA | {"country": "XX"})) == (422, "request.invalid")
    assert ok(admin.delete("/api/calendars/office")) == office
    assert refusal(admin.get("/api/calendars/office")) == (404, "not_found")
