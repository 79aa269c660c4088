"""Delays in business days, and the reminders and escalations that they can time, on a virtual clock."""

import pytest

from loopplan.cli.offline.cases import PlanTestCase
from loopplan.cli.offline.runner import Simulation
from loopplan.language.times import format_timestamp
from loopplan.model.calendars import Calendar
from tests.support.steps import compile_steps
from workflows.kernel.machine import Program

CALENDARS = [
    Calendar(id="cn", timezone="Asia/Shanghai", country="CN"),
    Calendar(id="de", timezone="Europe/Berlin", country="DE"),
]


def simulated(step, started_at, documents=None):
    case = PlanTestCase.model_validate({"name": "case", "startedAt": started_at, "expect": {"status": "failed"}})
    simulation = Simulation(Program(compile_steps(f"steps: [{{id: s, {step}}}]").plan), case, documents)
    simulation.run()
    return simulation.steps["s"]


@pytest.mark.parametrize("step", ["wait: DELAY", "wait: {until: P30D, timeout: DELAY}", "wait: P30D, timeout: DELAY"])
@pytest.mark.parametrize(
    ("calendar", "start", "end"),
    [
        pytest.param("cn", "2025-03-07T02:00:00Z", "2025-03-10T02:00:00Z", id="a weekend"),
        pytest.param("cn", "2025-09-30T02:00:00Z", "2025-10-09T02:00:00Z", id="a public holiday"),
        pytest.param("cn", "2025-09-26T02:00:00Z", "2025-09-28T02:00:00Z", id="a Sunday that is worked"),
        pytest.param("de", "2025-03-28T09:00:00Z", "2025-03-31T08:00:00Z", id="a clock change"),
    ],
)
def test_one_business_day_ends_at_the_same_local_time_on_the_next_working_day(step, calendar, start, end):
    seen = simulated(step.replace("DELAY", f"{{businessDays: 1, calendar: {calendar}}}"), start, CALENDARS)
    assert format_timestamp(seen.at) == end


def test_reminders_stop_at_ten_and_an_escalation_adds_one_member():
    chasing = "remind: {businessDays: 1, calendar: any}, escalate: {after: P2D, to: cfo}"
    seen = simulated(f"requestApproval: {{assignee: ana, summary: Well}}, {chasing}", "2030-01-01T00:00:00Z")
    assert (seen.status, seen.reminders, seen.asked) == ("waiting", 10, ["ana", "cfo"])
