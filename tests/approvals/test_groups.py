"""Who is asked: a manager, or a group with a quorum."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.approvals.support import asking, finance
from tests.support.deployment import ok, refusal

APPLIED = {"outcome": "applied"}


def test_a_manager_is_found_in_the_directory(office):
    run = office.open(asking(managerOf="{{ run.startedBy }}"))
    assert ok(office.decide(run)) == APPLIED
    assert office.output(run) == {"actor": "ana"}


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"managerOf": "dee"}, '"dee" has no manager'),
        ({"candidates": {"scope": "nowhere"}}, 'there is no scope "nowhere"'),
        ({"candidates": {"members": ["sam"]}}, "0 of the candidates can be asked"),
        ({"candidates": {"scope": "finance"}, "quorum": 3, "exclude": ["cy"]}, "3 must approve, and 2 of"),
    ],
)
def test_an_approval_that_nobody_could_settle_fails_at_once(office, config, words):
    error = office.ended(office.start(asking(**config), by=office.sam))["error"]
    assert error["code"] == "approval.assignee_unresolved" and words in error["message"]


def test_each_candidate_on_duty_has_the_item_and_a_token_of_their_own(office):
    ok(office.admin.put("/api/members/cy", json={"onDuty": False}))
    run = office.open(finance())
    assert office.item(office.ana, run)["token"] != office.item(office.ben, run)["token"]
    assert office.inbox(office.cy) == office.inbox(office.sam) == []
    [waiting] = office.read(run)["waiting"]
    assert (waiting["assignee"], waiting["candidates"]) == (None, ["ana", "ben"])
    assert [found["runId"] for found in office.all_of("/api/runs", waitingOn="ben")] == [run]


def test_the_starter_may_decide_only_if_the_plan_allows_it(office):
    assert refusal(office.decide(office.open(finance()), by=office.sam)) == (403, "forbidden")
    assert ok(office.decide(office.open(finance(allowStarter=True)), by=office.sam)) == APPLIED


def test_of_simultaneous_candidates_one_wins_and_the_others_conflict(office):
    run = office.open(finance())
    people = {"ana": office.ana, "ben": office.ben, "cy": office.cy}
    with ThreadPoolExecutor() as pool:
        statuses = dict(
            zip(people, pool.map(lambda by: office.decide(run, by=by).status_code, people.values()), strict=True)
        )
    [winner] = office.output(run)["actors"]
    assert statuses == {name: 200 if name == winner else 409 for name in people}
    assert all(office.inbox(person) == [] for person in people.values())


def test_a_quorum_counts_each_person_once(office):
    run = office.open(finance(quorum=2))
    assert ok(office.decide(run, by=office.cy)) == APPLIED
    assert ok(office.decide(run, by=office.cy)) == {"outcome": "replayed"}
    assert refusal(office.decide(run, by=office.cy, key="another")) == (409, "step.conflict")
    assert office.inbox(office.cy) == [] and office.item(office.ana, run)["approvedBy"] == ["cy"]
    assert ok(office.decide(run)) == APPLIED
    assert office.output(run) == {"actors": ["cy", "ana"]}
    assert ok(office.decide(run, by=office.cy)) == {"outcome": "replayed"}
    assert refusal(office.decide(run, by=office.ben)) == (409, "step.conflict")


def test_one_rejection_rejects(office):
    run = office.open(finance(quorum=2))
    ok(office.decide(run))
    ok(office.decide(run, decision="rejected", by=office.ben))
    assert office.ended(run)["error"]["code"] == "rejected"


def test_candidates_can_come_from_the_input(office):
    written = asking(candidates={"members": "{{ input.people }}"}) | {"input": {"people": ["member"]}}
    run = office.open(written, first=office.dee, input={"people": ["dee", "DEE", "ben"]})
    assert office.read(run)["waiting"][0]["candidates"] == ["dee", "ben"]
