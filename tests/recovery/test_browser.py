"""The operator's pages in headless Chromium."""

import pytest
from playwright.sync_api import expect

from tests.approvals.support import steps
from tests.console import test_browser as console
from tests.console.support import long_plan
from tests.console.test_browser import press
from tests.recovery.support import ask, post, undone_by
from tests.support.deployment import ok

pytestmark = pytest.mark.browser
browser, visit = console.browser, console.visit
PHONE = {"viewport": {"width": 390, "height": 780}}


@pytest.mark.parametrize("screen", [{}, PHONE], ids=["desktop", "phone"])
def test_a_failed_item_is_found_from_the_graph_and_resumed_on_a_mended_version(team, visit, screen):
    def written(path):
        return steps(post("pay"), {"id": "each", "forEach": ["tea", "rice"], "do": [post("send", path)]})

    team.service.script("/old/rice", 400)
    run = team.failed(written("/old/{{ item }}"))
    team.publish(written("/new/{{ item }}"))
    page = visit(team.admin, f"/runs/{run}", **screen)
    page.get_by_role("link", name="send: 1 done, 1 failed").click()
    page.get_by_role("link", name="each.1.send").click()
    expect(page.locator("#item")).to_contain_text("rice")
    expect(page.locator("#error")).to_contain_text("400")
    page.locator("a.back").click()
    page.get_by_role("link", name="Resume…").click()
    expect(page.locator("#reused")).to_contain_text("pay each.0.send")
    page.get_by_label("Version").select_option("2")
    expect(page.locator("#refusal")).to_contain_text("each.0.send")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    page.get_by_label("I have checked").check()
    press(page, "Resume on version 2")
    expect(page.get_by_role("heading", level=1)).to_contain_text("Succeeded")
    expect(page.get_by_role("link", name="send: 2 done")).to_be_visible()


def test_a_page_follows_a_run_through_its_undoing(team, visit, hold):
    team.service.script("/refund", hold)
    run = team.open(steps(post("pay", **undone_by("/refund")), ask()))
    page = visit(team.admin, f"/runs/{run}")
    team.cancel(run)
    expect(page.get_by_role("heading", level=1)).to_contain_text("Undoing")
    expect(page.locator("[data-node=undo_pay]")).to_contain_class("is-waiting")
    expect(page.locator(".edge.taken.undo")).to_have_count(1)
    expect(page.get_by_role("link", name="Resume…")).to_have_count(0)
    hold.set()
    expect(page.get_by_role("heading", level=1)).to_contain_text("Cancelled")
    expect(page.locator("[data-node=undo_pay]")).to_contain_class("is-completed")


def test_the_graph_follows_the_run_and_the_timeline_keeps_its_place(team, visit):
    def approve(number):
        team.item(team.ana, run)
        ok(team.decide(run, f"step_{number}"))
        expect(page.locator(f"[data-node=step_{number + 2}]")).to_contain_class("is-waiting")

    ok(team.admin.put("/api/scopes/ops", json={}))
    page = visit(team.admin, f"/runs/{(run := team.start(long_plan(16)))}")
    expect(page.locator("[data-node=step_10]")).not_to_be_in_viewport()
    for number in range(0, 10, 2):
        approve(number)
    expect(page.locator("[data-node=step_10]")).to_be_in_viewport()
    page.locator(".timeline").evaluate("list => list.scrollTo(0, 100)")
    line = page.locator(".timeline [data-seq='10']")
    place = "line => line.getBoundingClientRect().top - line.parentElement.getBoundingClientRect().top"
    before = line.evaluate(place)
    approve(10)
    assert line.evaluate(place) == pytest.approx(before, abs=1)


def test_an_approval_that_changes_while_its_page_is_open_must_be_read_again(team, visit):
    run = team.open(steps(ask(summary="Pay 10?")))
    page, overview = visit(team.ana, f"/inbox/{run}/approve"), visit(team.admin, f"/runs/{run}")
    # A tab in the background is not updated.
    page.evaluate("following.abort()")
    team.publish(steps(post("check"), ask(summary="Pay 10,000?")))
    ok(team.migrate(run))
    expect(overview.locator("#waiting")).to_contain_text("Pay 10,000?")
    assert overview.locator("#graph").get_attribute("viewBox") == visit(team.admin, "/plans/p").locator(
        "#graph"
    ).get_attribute("viewBox")
    press(page, "Approve")
    expect(page.get_by_text("This approval has changed since you opened it")).to_be_visible()
    expect(page.get_by_role("heading", level=1)).to_have_text("Pay 10,000?")
    assert "409" in visit.errors.pop() and team.read(run)["status"] == "running"
    press(page, "Approve")
    team.output(run)


def test_a_parents_page_follows_whom_its_child_waits_for(team, visit):
    team.publish(steps(ask(), ask("second", assignee="ben")), "c")
    page = visit(team.admin, f"/runs/{team.start(steps({'callPlan': {'plan': 'c'}}))}")
    expect(page.locator("#waiting")).to_contain_text("Waiting for ana")
    ok(team.decide(team.inbox(team.ana)[0]))
    expect(page.locator("#waiting")).to_contain_text("Waiting for ben")
