"""Signing in and looking after a team, in Chromium at the size of a phone. Nobody types an API key."""

import secrets
from datetime import timedelta
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from loopplan.base import clock
from tests.approvals.support import Office, finance
from tests.console.support import LINE, chromium, invitation_for, lines, order, purchase
from tests.support.deployment import ok
from tests.support.oidc import oidc_provider

pytestmark = pytest.mark.browser
expect.set_options(timeout=30_000)
PHONE = {"viewport": {"width": 360, "height": 740}, "is_mobile": True, "has_touch": True}


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def phone(browser):
    errors = []
    with browser.new_context(locale="en-GB", timezone_id="Asia/Shanghai", **PHONE) as context:
        # The provider's page links to a style sheet on a CDN.
        context.route(lambda url: urlsplit(url).hostname not in ("127.0.0.1", "localhost"), lambda route: route.abort())
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(str(error)))
        yield page
    assert errors == []


@pytest.fixture
def run(team):
    started = team.start(purchase())
    team.item(team.ana, started)
    return started


def tap(page, name, role="button"):
    target = page.get_by_role(role, name=name, exact=True).last
    assert target.evaluate("() => document.documentElement.scrollWidth") <= PHONE["viewport"]["width"]
    # Unlike a tap, a click waits for the navigation that it starts.
    target.click()
    page.wait_for_load_state()


def approve(page, team, run):
    expect(page.get_by_role("heading", level=1)).to_contain_text("Pay for a desk?")
    page.get_by_label("cents").fill("9,900")
    page.get_by_label("note").clear()
    tap(page, "Approve")
    expect(page.get_by_text("write the number without commas").first).to_be_in_viewport()
    page.get_by_label("cents").fill("9900")
    page.get_by_label("cents").press("Enter")
    page.get_by_label("Comment").fill("Enter decided nothing")
    tap(page, "Approve")
    expect(page.get_by_text("Approved by ana")).to_be_in_viewport()
    expect(page.locator("#status")).to_contain_text("Enter decided nothing")
    assert team.ended(run)["output"] == {"form": {"cents": 9900}}


def test_someone_invited_by_link_decides_a_form(team, run, phone):
    phone.goto(f"{team.admin.url}/inbox/{run}/approve")
    expect(phone.get_by_text("Open the invitation link")).to_be_visible()
    phone.goto(invitation_for(team.admin, "ana"))
    tap(phone, "Continue")
    approve(phone, team, run)


def test_an_impatient_second_tap_does_not_waste_an_invitation(team, phone):
    phone.goto(invitation_for(team.admin, "ana"))
    taps = """form => [1, 2].map(() => form.dispatchEvent(new SubmitEvent("submit", {cancelable: true})))"""
    assert phone.locator("form").evaluate(taps) == [True, False]


def test_someone_who_signs_in_through_the_provider_decides_a_form(team, run, phone, deployment, request):
    email = f"ana.{secrets.token_hex(4)}@example.com"
    ok(team.admin.patch("/api/members/ana", json={"email": email}))
    with oidc_provider() as provider:
        api = provider.start_api(deployment)
        request.addfinalizer(api.stop)
        phone.goto(f"{api.url}/inbox/{run}/approve")
        tap(phone, "Sign in with your organisation", "link")
        phone.get_by_placeholder("sub").fill(provider.account(email))
        phone.get_by_role("button", name="Authorize").tap()
        expect(phone.get_by_text(team.admin.tenant)).to_be_visible()
        tap(phone, "Join team")
        approve(phone, team, run)


def test_an_order_of_thirty_lines_is_corrected_and_approved_and_the_outcome_is_in_sight(team, phone):
    written = order()
    form = {"lines": [{"type": "object", "properties": LINE}]}
    written["steps"][0]["requestApproval"] |= {"form": form, "initial": {"lines": "{{ input.lines }}"}}
    written["steps"].append({"return": {"lines": "{{ steps.approve.form.lines }}"}})
    team.item(team.ana, run := team.start(written, input={"lines": (expected := lines(30))}))
    phone.goto(invitation_for(team.admin, "ana"))
    tap(phone, "Continue")
    tap(phone, "Place this order?", "link")
    phone.locator("[name='form.lines.17.quantity']").fill("two")
    tap(phone, "Remove this row")
    tap(phone, "Approve")
    expect(phone.get_by_text("Your decision was not recorded")).to_be_in_viewport()
    tap(phone, "lines.17.quantity", "link")
    expect(phone.locator("[aria-invalid]")).to_be_in_viewport()
    phone.locator("[aria-invalid]").fill("2")
    tap(phone, "Approve")
    expect(phone.get_by_text("Approved by ana")).to_be_in_viewport()
    expect(phone.locator("#decided tbody tr")).to_have_count(29)
    expected[17]["quantity"] = 2
    assert team.ended(run)["output"] == {"lines": expected[:29]}


def test_votes_and_seats_change_on_an_open_page_and_leave_what_is_being_typed(admin, phone):
    office = Office(admin)
    run = office.open(finance(quorum=2))
    phone.goto(invitation_for(admin, "ana"))
    tap(phone, "Continue")
    tap(phone, "May we?", "link")
    phone.get_by_label("Comment").fill("Half a thought")
    ok(office.decide(run, by=office.ben))
    expect(phone.locator("#approvers")).to_contain_text("1 of 2 approvals")
    ok(office.reassign(run, "dee", **{"from": "cy"}))
    expect(phone.locator("#approvers")).to_contain_text("Reassigned to dee")
    expect(phone.get_by_label("Comment")).to_be_focused()
    expect(phone.get_by_label("Comment")).to_have_value("Half a thought")
    ok(office.decide(run, by=office.dee))
    expect(phone.get_by_text("Approved by ben, dee")).to_be_in_viewport()
    expect(phone.get_by_role("button", name="Approve")).to_be_hidden()


def test_an_admin_adds_someone_invites_them_marks_them_away_and_removes_them(team, phone):
    phone.goto(invitation_for(team.admin, "admin"))
    tap(phone, "Continue")
    tap(phone, "Team", "link")
    phone.get_by_text("Add a member").tap()
    phone.locator("[name=id]").fill("bo")
    tap(phone, "Add")
    tap(phone, "Invite")
    tap(phone, "Copy")
    expect(phone.get_by_role("button", name="Copied")).to_be_visible()

    day = (clock.now() + timedelta(days=7)).date().isoformat()
    phone.get_by_label("Back on").fill(day)
    phone.get_by_label("Delegate").select_option("ana")
    tap(phone, "Set as away")
    expect(phone.get_by_text("ana decides approvals meanwhile")).to_be_visible()
    assert ok(team.admin.get("/api/members/bo"))["away"]["until"] == f"{day}T00:00:00+08:00"

    tap(phone, "Remove from the team")
    tap(phone, "Remove")
    expect(phone.get_by_role("heading", level=1)).to_have_text("Team")
    assert team.admin.get("/api/members/bo").status_code == 404
