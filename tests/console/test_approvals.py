"""Forms, groups, delegates and reassignment on the approver's pages."""

import re
import signal
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from tests.approvals.support import Office, asking, finance
from tests.console.support import MARKUP, invited, purchase, signed_in, text_of
from tests.support.deployment import eventually, ok


@pytest.fixture
def team(admin):
    office = Office(admin)
    for member, name in (("ana", "Ana Silva"), ("sam", "Sam Okoro")):
        ok(admin.patch(f"/api/members/{member}", json={"name": name}))
    return office


def page_of(run):
    return f"/inbox/{run}/approve"


def can_decide(response):
    return 'name="decision"' in response.text


def test_a_form_starts_filled_in_shows_all_its_mistakes_and_then_what_was_decided(team, ana):
    form = {"cents": "integer", "note": "string?", "payee": "member", "why": "string"}
    run = team.open(purchase(form=form))
    page = ana.get(page_of(run))
    assert 'value="12950"' in page.text and "In oak" in page.text and "Requested by Sam Okoro" in text_of(page)
    typed = {"form.cents": "3,000", "form.payee": "nobody", "form.note": MARKUP, "comment": "Keep me"}
    refused = ana.submit(page_of(run), decision="approved", **typed)
    assert refused.status_code == 422 and refused.text.count('aria-invalid="true"') == 3
    assert 'value="3,000"' in refused.text and MARKUP in text_of(refused) and ">Keep me<" in refused.text
    typed = {"form.cents": "3000", "form.payee": "ben", "form.why": "Needed", "form.note": ""}
    decided = text_of(ana.submit(page_of(run), decision="approved", **typed))
    assert "Approved by Ana Silva" in decided and "as it was decided cents 3,000 payee ben why Needed" in decided
    assert team.output(run) == {"form": {"cents": 3000, "payee": "ben", "why": "Needed"}}


def test_a_rejection_needs_no_form_and_an_outcome_has_its_button(team, ana):
    rejected, sent_back = team.open(purchase(outcomes=["send_back"])), team.open(None)
    assert "Rejected by" in text_of(ana.submit(page_of(rejected), decision="rejected", **{"form.cents": "x"}))
    assert 'value="send_back">Send back<' in ana.get(page_of(sent_back)).text
    assert ana.submit(page_of(sent_back), decision="send_back").status_code == 422
    chosen = ana.submit(page_of(sent_back), decision="send_back", **{"form.cents": "1"})
    assert "Ana Silva chose “Send back”" in text_of(chosen)
    assert team.ended(sent_back)["error"]["code"] == "send_back"


def test_a_candidate_who_comes_second_is_told_so_and_keeps_what_they_typed(team, ana):
    run = team.open(purchase(candidates={"scope": "finance"}))
    ok(team.decide(run, by=team.ben))
    late = ana.submit(page_of(run), decision="approved", comment="Mine", **{"form.cents": "77"})
    assert late.status_code == 409 and "What you typed cents 77" in text_of(late) and "Mine" in text_of(late)
    assert "your answer changed nothing" in text_of(late) and "Approved by ben" in text_of(late)
    assert "your answer" not in ana.read(page_of(run) + "?answer=late").lower()


def test_a_group_sees_who_has_approved_and_who_may_still_decide(team, ana, boss):
    run, ben = team.open(finance(quorum=2, beside={"timeout": "P1D"})), signed_in(team.ben)
    voted = ana.submit(page_of(run), decision="approved")
    assert "Your vote is counted 1 of 2 approvals · Waiting for ben, cy" in text_of(voted) and not can_decide(voted)
    assert "Ana Silva Approved May still decide ben, cy" in ben.read(page_of(run))
    for listed in (ben.read("/inbox"), ben.read(page_of(run)), boss.read(f"/runs/{run}")):
        assert "1 of 2 approvals" in listed and "Deadline:" in listed
    assert "Waiting for ben, cy May we?" in boss.read(f"/runs/{run}")
    assert "Approved by Ana Silva, ben" in text_of(ben.submit(page_of(run), decision="approved"))


def test_a_delegate_decides_in_their_own_name_and_the_timeline_names_who_invited_them(team, boss):
    run, dee = team.open(asking(assignee="ana")), invited(team.admin, "dee")
    team.away("ana", "dee")
    eventually(lambda: "On behalf of Ana Silva" in dee.read("/inbox"))
    assert "Ana Silva is away" in dee.read(page_of(run))
    decided = text_of(dee.submit(page_of(run), decision="approved"))
    assert "Approved by dee" in decided and "On behalf of Ana Silva" in decided
    timeline = boss.read(f"/runs/{run}")
    assert "delegated by Ana Silva to dee" in timeline
    assert "answered · dee on behalf of Ana Silva With an invitation issued by admin" in timeline


def test_a_delegate_who_comes_too_late_is_told_that_it_no_longer_waits(team):
    run, dee = team.open(asking(assignee="ana")), signed_in(team.dee)
    team.away("ana", "dee")
    ok(team.decide(run))
    assert "no longer waits for you" in text_of(dee.submit(page_of(run), decision="approved"))


def test_an_assignee_reassigns_with_a_reason_but_not_to_the_requester(team, ana, boss):
    run = team.open(asking(assignee="ana"))
    assert 'value="sam"' not in ana.get(f"{page_of(run)}/reassign").text
    refused = ana.submit(f"{page_of(run)}/reassign", to="sam", reason="Keep me")
    assert refused.status_code == 422 and "started the run" in refused.text and ">Keep me<" in refused.text
    moved = ana.submit(f"{page_of(run)}/reassign", to="ben", reason="His budget")
    assert "was reassigned to ben" in text_of(moved) and not can_decide(moved)
    assert "reassigned before your answer arrived" in text_of(ana.submit(page_of(run), decision="approved"))
    assert re.search("reassigned from Ana Silva to ben · Ana Silva .*His budget", boss.read(f"/runs/{run}"))


def test_only_an_admin_reassigns_a_seat_in_a_group(team, ana, boss):
    run = team.open(finance())
    assert "Reassign" not in ana.read(page_of(run)) and "Reassign" in boss.read(page_of(run))
    assert ana.submit(f"{page_of(run)}/reassign", to="dee").status_code == 403
    moved = boss.submit(f"{page_of(run)}/reassign", to="dee", **{"from": "ben"})
    assert "ben Reassigned to dee May still decide Ana Silva, cy, dee" in text_of(moved)


def test_a_page_that_was_open_during_a_migration_decides_nothing_until_it_is_read_again(team, ana):
    run = team.open(purchase())
    stale = ana.hidden(page_of(run)) | {"decision": "approved", "form.cents": "12950", "comment": "Keep me"}
    team.publish(purchase(summary="Pay for two desks?", initial={"cents": 25900}))
    ok(team.admin.post(f"/api/runs/{run}/migrate", json={"version": 2}))
    eventually(lambda: "two desks" in ana.read(page_of(run)))
    told = ana.post(page_of(run), data=stale)
    assert told.status_code == 409 and "has changed since you opened it" in text_of(told)
    assert "two desks" in told.text and 'value="25900"' in told.text and ">Keep me<" in told.text
    ana.post(page_of(run), data=stale | ana.hidden(page_of(run)) | {"form.cents": "25900"})
    assert team.output(run) == {"form": {"cents": 25900}}


def test_a_withdrawal_says_why_and_by_whom(team, ana):
    cancelled = team.open(asking(assignee="ana"))
    ok(team.sam.post(f"/api/runs/{cancelled}/cancel"))
    assert "Sam Okoro cancelled the run" in ana.read(page_of(cancelled))
    team.ended(expired := team.start(asking(assignee="ana", beside={"timeout": "PT0.1S"})))
    assert "The deadline passed" in ana.read(page_of(expired))


def test_the_inbox_is_searched_filtered_and_keeps_what_one_has_decided(team, ana):
    desk, other = team.open(purchase()), team.open(asking(assignee="ana"), name="other", key="PO-7")

    def listed(**query):
        return re.findall(r'class="whole" href="/inbox/([^/]+)', ana.get("/inbox", params=query).text)

    assert (listed(), listed(q="DESK"), listed(q="po-7"), listed(plan="other")) == (
        [desk, other],
        [desk],
        [other],
        [other],
    )
    assert "No approval matches" in ana.read("/inbox?q=desk&plan=other")
    ok(team.decide(desk)), ok(team.decide(other, decision="rejected"))
    assert (listed(), listed(status="decided"), listed(status="decided", q="desk")) == ([], [other, desk], [desk])
    assert "May we? Rejected Requested by Sam Okoro" in ana.read("/inbox?status=decided")


def test_a_handover_and_a_removal_name_the_approvals_that_are_in_the_way(team, boss):
    plain, barred = team.open(asking(assignee="ana")), team.open(asking(assignee="ana", exclude=["ben"]))
    unassigned = boss.submit("/members/ana/remove")
    assert unassigned.status_code == 409 and page_of(plain) in unassigned.text
    refused = boss.submit("/members/ana/remove", reassignTo="ben")
    assert refused.status_code == 422 and page_of(barred) in refused.text and page_of(plain) not in refused.text
    partly = text_of(boss.submit("/members/ana/reassign", to="ben", reason="Moved on"))
    assert f'handed over: 1. Approvals that could not be handed over: 1. {barred} approve "ben" is excluded' in partly
    assert boss.submit("/members/ana/remove", reassignTo="cy").url.path == "/members"
    assert (team.inbox(team.ben), team.inbox(team.cy)) == ([plain], [barred])
    assert "Ana Silva Reassigned to cy" in boss.read(page_of(barred))


def test_an_absence_at_the_end_of_time_breaks_no_page(team, ana):
    run, dee = team.open(asking(assignee="ana")), signed_in(team.dee)
    for zone in ("Pacific/Kiritimati", "Etc/GMT+12"):
        for day, status in (("9999-12-31", 422), ("9998-12-31", 200)):
            assert ana.submit("/members/ana/away", until=day, delegate="dee", timezone=zone).status_code == status
    assert "9998-12-31" in ana.read("/members/ana") and "Ana Silva" in dee.read("/members")
    eventually(lambda: can_decide(dee.get(page_of(run))))


@pytest.fixture(scope="module")
def waited(deployment):
    """Pages as they were while no worker ran. The answers are sent at once, because each waits ten seconds."""
    office = Office(deployment.new_tenant())
    raced, cancelled, twice = office.open(finance()), office.open(None), office.open(None)
    ana, ben, cy = map(signed_in, (office.ana, office.ben, office.cy))
    seen = SimpleNamespace(raced=raced, cancelled=cancelled, twice=twice, ana=ana, ben=ben)
    deployment.worker.stop(signal.SIGKILL)
    try:
        with ThreadPoolExecutor(5) as pool:
            both = [pool.submit(office.decide, twice, decision=one) for one in ("approved", "rejected")]
            first, _ = (pool.submit(ana.submit, page_of(run), decision="approved") for run in (raced, cancelled))
            eventually(lambda: "ana answered before you" in cy.read(page_of(raced)))
            second = pool.submit(ben.submit, page_of(raced), decision="rejected")
        seen.first, seen.second, seen.by_another = first.result(), second.result(), cy.get(first.result().url)
        seen.both = sorted(one.result().status_code for one in both)
        seen.changed_mind = ana.submit(page_of(raced), decision="rejected")
        ok(office.sam.post(f"/api/runs/{cancelled}/cancel"))
    finally:
        deployment.worker = deployment.start_worker()
    office.ended(raced), office.ended(twice)
    return seen


def test_a_stored_answer_is_told_only_to_its_sender_who_cannot_send_another(waited):
    assert "Your answer is stored" in text_of(waited.first) and not can_decide(waited.first)
    assert "before you" not in text_of(waited.first)
    assert "Your answer is stored" not in text_of(waited.by_another) and can_decide(waited.by_another)
    assert waited.changed_mind.status_code == 409 and "already given another answer" in text_of(waited.changed_mind)


def test_the_second_of_two_stored_answers_is_warned_and_later_told_that_it_lost(waited):
    assert "Rejected ana answered before you" in text_of(waited.second)
    assert "Your answer did not count ana answered before you" in waited.ben.read(page_of(waited.raced))
    assert "did not count" not in waited.ana.read(page_of(waited.raced))


def test_a_stored_answer_whose_run_was_cancelled_is_said_not_to_have_counted(waited):
    assert "withdrawn before your answer was processed" in waited.ana.read(page_of(waited.cancelled))


def test_of_two_opposite_answers_sent_at_once_the_loser_is_refused_or_mentioned_later(waited):
    is_told = "You sent more than one answer" in waited.ana.read(page_of(waited.twice))
    assert waited.both == ([202, 202] if is_told else [202, 409])
