"""Searching the inbox, and what has been decided."""

from tests.approvals.support import asking, finance
from tests.support.deployment import ok


def order(summary):
    beside = {"with": {"lines": "{{ input.lines }}"}}
    return asking(assignee="ana", summary=summary, beside=beside) | {"input": {"lines": "array"}}


def test_a_search_matches_words_of_the_summary_the_input_and_the_key(office):
    laptops = office.open(order("Buy two Laptops"), input={"lines": [{"sku": "ÉCRAN-27"}]}, key="return:order-7421")
    chairs = office.open(order("采购办公椅十把"), name="chairs", input={"lines": [{"count": 10}]})
    found = {
        "laptops BUY": [laptops],
        "écran": [laptops],
        "7421": [laptops],
        "办公椅": [chairs],
        "椅": [chairs],
        "10": [chairs],
        "laptops 10": [],
        ".*": [],
        "": [laptops, chairs],
    }
    assert {q: office.inbox(office.ana, q=q) for q in found} == found
    assert office.inbox(office.ana, plan="chairs") == [chairs]
    for run in (laptops, chairs):
        ok(office.decide(run))
    found[""].reverse()
    assert {q: office.inbox(office.ana, q=q, status="decided") for q in found} == found


def test_what_one_has_decided_is_listed_with_the_answer_and_no_token(office):
    run = office.open(finance(quorum=2))
    ok(office.decide(run, comment="Fine"))
    [item] = office.all_of("/api/inbox", by=office.ana, status="decided")
    assert (item["answer"], item["token"]) == ({"decision": "approved", "comment": "Fine", "form": None}, None)
    assert office.inbox(office.ben, status="decided") == []


def test_a_withdrawal_says_why_and_by_whom(office):
    run = office.open(asking(assignee="ana"))
    ok(office.sam.post(f"/api/runs/{run}/cancel"))
    details = office.decide(run).json()["details"]
    assert (details["code"], details["by"]["id"]) == ("run.cancelled", "sam")
