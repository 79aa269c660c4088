"""Reminders, and waits that count business days."""

from datetime import datetime

import pytest

from loopplan.base import clock
from loopplan.model.calendars import Calendar
from tests.approvals.support import asking, steps
from tests.support.deployment import eventually, ok
from tests.support.outside import Receiver, serving

OFFICE = {"timezone": "Asia/Shanghai", "country": "CN"}
THREE_DAYS = {"businessDays": 3, "calendar": "office"}


def test_each_notice_of_an_approval_has_its_own_id_and_reaches_whoever_is_asked_by_then(office):
    receiver = Receiver()
    with serving(receiver.app):
        for name in ("ana", "ben", "dee"):
            ok(office.admin.patch(f"/api/members/{name}", json={"channels": [receiver.hook(name)]}))
        office.away("ben", "dee")
        run = office.open(asking(assignee="ana", beside={"remind": "PT1S"}))
        receiver.wait_for("ana", 2)
        ok(office.reassign(run, "ben"))
        told = {name: [one.json for one in receiver.wait_for(name, 2)[:2]] for name in ("ana", "ben", "dee")}
        ok(office.decide(run, by=office.ben))
    for notices in told.values():
        assert {notice["type"] for notice in notices} == {"approval.requested", "approval.reminder"}
    assert len({notice["clientMessageId"] for notices in told.values() for notice in notices}) == 6


def test_an_approvals_deadline_counts_business_days(office):
    ok(office.admin.put("/api/calendars/office", json=OFFICE))
    earliest = Calendar(**OFFICE).after(clock.now(), 3)
    run = office.open(asking(assignee="ana", beside={"timeout": THREE_DAYS}))
    deadline = datetime.fromisoformat(office.item(office.ana, run)["deadline"])
    assert earliest.replace(microsecond=0) <= deadline <= Calendar(**OFFICE).after(clock.now(), 3)


@pytest.mark.parametrize(
    "written", [steps({"wait": THREE_DAYS}), asking(assignee="ana", beside={"remind": THREE_DAYS})]
)
def test_a_calendar_that_does_not_exist_fails_the_step(office, written):
    assert office.ended(office.start(written))["error"]["code"] == "calendar.unknown"
    assert eventually(lambda: office.inbox(office.ana) == [])
