"""Who else comes to decide: reassignment, delegation, escalation, and a member who leaves."""

import pytest

from tests.approvals.support import asking, finance
from tests.support.deployment import eventually, ok, refusal
from tests.support.temporal import send_signal

APPLIED, FORBIDDEN = {"outcome": "applied"}, (403, "forbidden")


def approve_by_signal(deployment, run, token):
    send_signal(deployment.services, run, "decide", {"stepId": "approve", "token": token, "decision": "approved"})


def test_a_reassignment_moves_the_approval_and_ends_the_old_token(office, deployment):
    run = office.open(asking(assignee="ana"))
    token = office.item(office.ana, run)["token"]
    assert ok(office.reassign(run, "ben", by=office.ana, reason="On leave")) == APPLIED
    assert ok(office.reassign(run, "ben", by=office.ana, reason="On leave")) == {"outcome": "replayed"}
    assert (office.inbox(office.ana), office.read(run)["waiting"][0]["assignee"]) == ([], "ben")
    assert refusal(office.decide(run)) == FORBIDDEN
    ok(office.reassign(run, "ana"))
    approve_by_signal(deployment, run, token)
    assert eventually(lambda: office.of_type(run, "signal.refused"))[0]["code"] == "forbidden"
    ok(office.decide(run))
    first = office.of_type(run, "approval.reassigned")[0]
    assert (first["actor"]["id"], first["onBehalfOf"], first["to"], first["message"]) == (
        "ana",
        "ana",
        "ben",
        "On leave",
    )


@pytest.mark.parametrize(
    ("to", "code"),
    [
        ("sam", "approval.assignee_excluded"),
        ("cy", "approval.assignee_excluded"),
        ("x", "approval.assignee_unresolved"),
    ],
)
def test_a_reassignment_never_brings_in_the_starter_or_an_excluded_member(office, to, code):
    assert refusal(office.reassign(office.open(asking(assignee="ana", exclude=["cy"])), to)) == (422, code)


def test_only_the_assignee_or_an_admin_reassigns(office):
    run = office.open(asking(assignee="ana"))
    assert {refusal(office.reassign(run, "cy", by=by)) for by in (office.ben, office.sam)} == {FORBIDDEN}


def test_a_signal_cannot_forge_a_reassignment(office, deployment):
    run = office.open(asking(assignee="ana"))
    forged = {"stepId": "approve", "seat": 0, "to": "ben", "reason": "", "by": {"type": "member", "id": "admin"}}
    send_signal(deployment.services, run, "reassign", forged | {"token": office.item(office.ana, run)["token"]})
    assert eventually(lambda: office.of_type(run, "signal.refused"))[0]["code"] == "forbidden"
    assert office.inbox(office.ben) == []


def test_a_closed_approval_cannot_be_reassigned(office):
    decided, cancelled = office.open(asking(assignee="ana")), office.open(None)
    ok(office.decide(decided))
    ok(office.admin.post(f"/api/runs/{cancelled}/cancel"))
    assert refusal(office.reassign(decided, "ben")) == (409, "step.conflict")
    assert refusal(office.reassign(cancelled, "ben")) == (410, "step.fenced")


def test_only_an_admin_reassigns_a_seat_in_a_group_and_nobody_gets_two(office):
    run = office.open(finance(quorum=3))
    assert refusal(office.reassign(run, "dee", by=office.ana)) == FORBIDDEN
    assert refusal(office.reassign(run, "dee")) == (422, "request.invalid")
    assert refusal(office.reassign(run, "ben", **{"from": "ana"})) == (422, "approval.already_asked")
    ok(office.reassign(run, "dee", **{"from": "ana"}))
    for by in (office.dee, office.ben, office.cy):
        ok(office.decide(run, by=by))
    assert office.output(run) == {"actors": ["dee", "ben", "cy"]}


def test_a_delegate_decides_open_and_new_approvals_in_their_own_name(office):
    before = office.open(asking(assignee="ana"))
    office.away("ana", "dee")
    after = office.open(None)
    assert office.inbox(office.dee) == [before, after] and office.item(office.dee, after)["onBehalfOf"] == "ana"
    assert ok(office.dee.get(f"/api/runs/{before}"))["limited"] is True
    assert ok(office.decide(before, by=office.dee)) == APPLIED
    assert ok(office.decide(before, by=office.dee)) == {"outcome": "replayed"}
    assert refusal(office.decide(before)) == (409, "step.conflict")
    assert office.output(before) == {"actor": "dee"}
    assert office.of_type(before, "answer.applied")[0]["onBehalfOf"] == "ana"


def test_a_delegates_token_works_only_while_the_member_is_away(office, deployment):
    office.away("ana", "dee")
    first, second = office.open(asking(assignee="ana")), office.open(None)
    token = office.item(office.dee, second)["token"]
    approve_by_signal(deployment, first, token)
    approve_by_signal(deployment, first, office.item(office.dee, first)["token"])
    assert office.output(first) == {"actor": "dee"} and len(office.of_type(first, "signal.refused")) == 1
    ok(office.ana.delete("/api/members/ana/away"))
    approve_by_signal(deployment, second, token)
    assert eventually(lambda: office.of_type(second, "signal.refused"))[0]["code"] == "forbidden"
    assert office.inbox(office.dee) == [] and refusal(office.decide(second, by=office.dee)) == FORBIDDEN


@pytest.mark.parametrize("delegate", ["sam", "cy"])
def test_delegation_never_brings_in_the_starter_or_an_excluded_member(office, delegate):
    run = office.open(asking(assignee="ana", exclude=["cy"]))
    office.away("ana", delegate)
    assert office.inbox(getattr(office, delegate)) == [] and office.cy.get(f"/api/runs/{run}").status_code == 404
    assert refusal(office.decide(run, by=getattr(office, delegate))) == FORBIDDEN


def test_delegation_does_not_chain(office):
    office.away("ana", "ben")
    office.away("ben", "dee")
    assert refusal(office.decide(office.open(asking(assignee="ana")), by=office.dee)) == FORBIDDEN


@pytest.mark.parametrize("delegate", ["dee", "cy"])
def test_a_delegate_of_two_candidates_still_votes_once(office, delegate):
    office.away("ana", delegate)
    office.away("ben", delegate)
    run, by = office.open(finance(quorum=2)), getattr(office, delegate)
    assert ok(office.decide(run, by=by)) == APPLIED
    assert refusal(office.decide(run, by=by, key="again")) == (409, "step.conflict")
    assert office.inbox(by) == [] and office.read(run)["status"] == "running"


def test_an_escalation_lets_the_manager_decide_too(office):
    run = office.open(asking(assignee="ana", beside={"escalate": {"after": "PT0.2S", "to": "manager"}}), office.dee)
    assert office.read(run)["waiting"][0]["candidates"] == ["ana", "dee"]
    ok(office.decide(run, by=office.dee))
    assert office.output(run) == {"actor": "dee"}


def test_an_escalation_to_the_starter_is_left_out_and_says_so(office):
    run = office.open(asking(assignee="ana", beside={"escalate": {"after": "PT0S", "to": "sam"}}))
    assert eventually(lambda: office.of_type(run, "approval.not_escalated"))[0]["code"] == "approval.assignee_excluded"
    assert refusal(office.decide(run, by=office.sam)) == FORBIDDEN


def test_one_command_hands_over_all_of_a_members_approvals_that_can_be(office):
    free = [office.open(asking(assignee="ana")), office.open(finance())]
    barred = office.open(asking(assignee="ana", exclude=["dee"]))
    done = office.admin.cli("reassign", "--from", "ana", "--to", "dee")
    assert (done.returncode, done.stdout) == (1, "reassigned 2 to dee\n") and barred in done.stderr
    assert (office.inbox(office.dee), office.inbox(office.ana)) == (free, [barred])


def test_a_member_with_open_approvals_leaves_only_if_someone_takes_them_all(office):
    runs = [office.open(asking(assignee="ana")), office.open(finance(exclude=["dee"]))]
    assert refusal(office.admin.delete("/api/members/ana")) == (409, "member.has_open_steps")
    assert refusal(office.admin.delete("/api/members/ana?reassignTo=dee")) == (422, "approval.assignee_excluded")
    assert office.inbox(office.ana) == runs
    assert office.admin.delete("/api/members/ana?reassignTo=ben").status_code == 200
    assert office.inbox(office.ben) == runs and office.ana.get("/api/inbox").status_code == 401
    assert office.read(runs[1])["waiting"][0]["candidates"] == ["ben", "cy"]


def test_an_answers_event_shows_who_issued_its_key(office):
    run = office.open(asking(assignee="ana"))
    ok(office.decide(run))
    credential = office.of_type(run, "answer.applied")[0]["credential"]
    assert (credential["type"], credential["issuedBy"]) == ("key", {"type": "member", "id": "admin"})
