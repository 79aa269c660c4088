import html
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from loopplan.cli.stack.daemon import free_port
from tests.console.support import MARKUP, Visitor, expense, signed_in, text_of
from tests.support.deployment import User


@pytest.fixture
def run(team):
    run = team.start(expense(), input={"note": "a desk", "cents": 12950})
    team.item(team.ana, run)
    return run


def test_the_inbox_lists_what_waits_for_me_oldest_first(team, ana, boss, run):
    team.item(team.ana, team.start(input={"note": "a lamp", "cents": 30}))
    listed = ana.read("/inbox")
    assert listed.index("Pay for a desk? note a desk cents 12,950") < listed.index("Pay for a lamp?")
    assert "Nothing waits for you" in boss.read("/inbox")


def test_opening_an_item_decides_nothing_and_shows_no_token(team, ana, run):
    page = ana.get(f"/inbox/{run}/approve", params={"decision": "approved", **ana.hidden("/chat")})
    assert "note a desk cents 12,950" in text_of(page)
    assert team.item(team.ana, run)["token"] not in page.text


def test_a_second_click_and_a_change_of_mind_show_what_was_decided(team, ana, run):
    page, comment = f"/inbox/{run}/approve", "Fine,\r\nbut once"
    with ThreadPoolExecutor(2) as threads:
        clicks = list(threads.map(lambda _: ana.submit(page, decision="approved", comment=comment), range(2)))
    for click in clicks:
        assert "Approved by ana" in text_of(click) and "changed nothing" not in text_of(click)
    late = text_of(ana.submit(page, decision="rejected"))
    assert "your answer changed nothing" in late and "Approved by ana" in late and "Fine, but once" in late
    assert team.ended(run)["status"] == "succeeded"
    assert [e["message"] for e in team.events(run) if e["type"] == "answer.applied"] == ["Fine,\nbut once"]


def test_a_click_after_a_cancellation_is_told_so(team, ana, boss, run):
    boss.submit(f"/runs/{run}/cancel")
    late = text_of(ana.submit(f"/inbox/{run}/approve", decision="approved"))
    assert "No decision is needed any more" in late and "your answer changed nothing" in late


def test_only_the_assignee_decides_and_another_tenant_sees_nothing(team, deployment, boss, run):
    assert "Waiting for ana" in boss.read(f"/inbox/{run}/approve")
    assert boss.submit(f"/inbox/{run}/approve", decision="approved").status_code == 403
    stranger = signed_in(deployment.new_tenant())
    for page in (f"/inbox/{run}/approve", f"/runs/{run}", "/plans/p"):
        assert stranger.get(page).status_code == 404
    assert team.read(run)["status"] == "running"


def test_a_refused_form_keeps_its_comment(ana, run):
    response = ana.submit(f"/inbox/{run}/approve", decision="approved", comment="x" * 10_001)
    assert response.status_code == 422 and "x" * 10_001 in response.text and "10000 characters" in response.text


def test_a_refusal_and_an_outcome_come_before_the_heading_and_differ(ana, run):
    refused = ana.submit(f"/inbox/{run}/approve", decision="approved", comment="x" * 10_001).text.partition("<h1")[0]
    assert "Your decision was not recorded" in refused and "Approved by" not in refused
    approved = ana.submit(f"/inbox/{run}/approve", decision="approved").text.partition("<h1")[0]
    assert "Approved by ana" in approved and "not recorded" not in approved


def test_back_to_the_inbox_keeps_the_query_that_one_came_with(ana, run):
    def address(page, pattern):
        return html.unescape(re.search(pattern, page.text)[1])

    item = ana.get(address(ana.get("/inbox?q=a+desk&plan=p&seen=0-"), r'class="whole" href="([^"]+)"'))
    decided = ana.submit(address(item, r'action="(/inbox/[^"]+)"'), decision="approved")
    assert address(decided, r'href="([^"]+)">Back to the inbox') == "/inbox?q=a+desk&plan=p"


def test_without_scripts_a_decision_sent_after_the_session_ended_is_shown_back(team, ana, run):
    page = f"/inbox/{run}/approve"
    sent = ana.hidden(page) | {"decision": "rejected", "comment": "Keep me"}
    ana.cookies.clear()
    told = ana.post(page, data=sent, headers={"Sec-Fetch-Site": "same-origin", "Referer": team.ana.url + page})
    assert told.status_code == 401 and "Your session has ended" in text_of(told) and f'href="{page}"' in told.text
    assert "decision rejected comment Keep me" in text_of(told)
    assert "Keep me" not in ana.post(page, data=sent, headers={"Sec-Fetch-Site": "cross-site"}).text


def test_a_link_that_was_cut_off_shows_a_page_but_programs_still_get_json(ana, run):
    for address in (
        f"/inbox/{run}",
        f"/inbox/{run}/",
        f"/inbox/{run}/appr",
        "/inb",
        "/static/x",
        f"/runs/{run}/cancel",
    ):
        page = ana.get(address)
        assert page.status_code == 404 and "There is nothing here" in text_of(page) and "Sign out" in page.text, address
    assert "There is nothing here" in text_of(Visitor(ana.base_url).get("/inb"))
    for address in ("/api/none", "/mcp/none/none", "/hooks/none"):
        assert ana.get(address).json()["code"] == "not_found"


def test_a_second_link_that_was_opened_while_signed_out_leads_to_its_page(team, run):
    visitor, own = Visitor(team.ana.url), {"Sec-Fetch-Site": "same-origin"}
    second = visitor.hidden(f"/inbox/{run}/approve") | {"key": team.ana.key}
    visitor.sign_in(team.ana.key, "/runs")
    assert visitor.post("/sign-in", data=second, headers=own).url.path == f"/inbox/{run}/approve"
    elsewhere = visitor.post("/sign-in", data=second | {"next": "//a.test"}, headers=own, follow_redirects=False)
    assert elsewhere.headers["location"] == "/"


def test_without_temporal_the_form_comes_back_with_its_comment(team, deployment, run):
    cut_off = deployment.start_api(env={"LOOPPLAN_TEMPORAL_ADDRESS": f"127.0.0.1:{free_port()}"})
    try:
        ana = signed_in(User(cut_off.url, team.ana.key))
        response = ana.submit(f"/inbox/{run}/approve", decision="approved", comment="Keep me")
    finally:
        cut_off.stop()
    assert response.status_code == 503 and ">Keep me</textarea>" in response.text


def test_markup_is_escaped_under_a_policy_that_allows_no_inline_script(team, ana):
    run = team.start(expense(), input={"note": MARKUP, "cents": 1}, key=MARKUP)
    team.item(team.ana, run)
    pages = [ana.get("/inbox"), ana.submit(f"/inbox/{run}/approve", decision="rejected", comment=MARKUP)]
    team.ended(run)
    pages += [ana.get(f"/runs/{run}"), ana.get("/runs", params={"key": MARKUP})]
    for page in pages:
        assert "&lt;img src=x" in page.text and "<img src=x" not in page.text and "<script>" not in page.text
        policy = page.headers["content-security-policy"]
        assert "default-src 'self'" in policy and "unsafe" not in policy
