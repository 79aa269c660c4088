"""The console in headless Chromium. Any error in the browser's console fails the test."""

import re
import threading
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from playwright.sync_api import expect

from tests.console.support import MARKUP, chromium, expense, lines, long_plan, order
from tests.state.plans import next_run
from tests.support.deployment import Deployment, eventually, ok
from tests.support.dialogue import Chat, add_classifier, proposing
from tests.support.model_server import Reply, envelope
from tests.support.plans import review

pytestmark = pytest.mark.browser
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def deployment(services, model_server, tmp_path_factory):
    deployment = Deployment(services, tmp_path_factory.mktemp("browser"), model_server.env())
    yield deployment.start()
    deployment.close()


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def visit(browser):
    """Opens an address in a fresh browser, and signs in when asked to."""
    errors, contexts = [], []

    def watch(page):
        page.on("console", lambda line: line.type in ("error", "warning") and errors.append(line.text))
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("dialog", lambda dialog: errors.append(f"a script ran: {dialog.message}"))

    def open_page(user, address, **options):
        contexts.append(browser.new_context(base_url=user.url, **{"locale": "en-GB"} | options))
        contexts[-1].on("page", watch)
        page = contexts[-1].new_page()
        page.goto(address)
        page.fill("[name=key]", user.key)
        page.press("[name=key]", "Enter")
        page.wait_for_url(user.url + address)
        return page

    open_page.errors = errors
    yield open_page
    for context in contexts:
        context.close()
    assert errors == []


def press(page, name):
    page.get_by_role("button", name=name, exact=True).last.click()


def count_loads(page):
    loads = []
    page.on("load", lambda _: loads.append(page.url))
    return loads


def test_the_list_of_runs_is_searched_by_the_readers_days_and_is_found_again_as_it_was_left(team, visit):
    team.publish(expense())
    runs = [team.start(key=f"return:order-{number}", input={"note": "a", "cents": 1}) for number in (7421, 8)]
    # One of these zones is always on another day than UTC.
    started = datetime.fromisoformat(team.read(runs[0])["startedAt"])
    zone = "Pacific/Kiritimati" if started.hour >= 10 else "Pacific/Pago_Pago"
    local = started.astimezone(ZoneInfo(zone))
    page = visit(team.admin, "/runs", timezone_id=zone)
    page.get_by_label("Search runs").fill("7421")
    for end in ("From", "Through"):
        page.get_by_label(end).fill(str(local.date()))
    press(page, "Filter")
    expect(page.locator("tbody tr")).to_have_count(1)
    filtered = page.url
    page.locator("tbody a").click()
    page.wait_for_url(f"**/runs/{runs[0]}")
    page.locator("a.back").click()
    expect(page).to_have_url(filtered)
    page.clock.set_fixed_time((local + timedelta(days=2)).replace(hour=0, minute=0, second=0, microsecond=0))
    page.reload()
    expect(page.locator("tbody time")).to_have_text("2 days ago")


def test_a_run_is_started_approved_and_seen_to_finish_without_a_reload(team, visit):
    team.publish(expense(), "expense")
    inbox, run = visit(team.ana, "/inbox"), visit(team.admin, "/plans")
    expect(inbox.get_by_text("Nothing waits for you")).to_be_visible()
    run.get_by_role("link", name="expense").click()
    run.get_by_label("note").fill(MARKUP)
    run.get_by_label("cents").fill("12950")
    press(run, "Start")
    expect(run.locator("[data-node=approve]")).to_contain_class("is-waiting")
    run.wait_for_load_state()
    loads = count_loads(run)

    inbox.get_by_role("link", name="Pay for").click()
    expect(inbox.get_by_role("heading", level=1)).to_have_text(f"Pay for {MARKUP}?")
    inbox.get_by_label("Comment").fill(MARKUP)
    inbox.keyboard.press("Tab")
    inbox.keyboard.press("Enter")
    expect(inbox.get_by_text("Approved by ana")).to_be_visible()
    expect(inbox.locator("blockquote")).to_have_text(MARKUP)

    expect(run.get_by_role("heading", level=1)).to_contain_text("Succeeded")
    expect(run.locator("[data-node=done]")).to_contain_class("is-completed")
    expect(run.locator("#output")).to_contain_text("12950")
    expect(run.locator("#timeline")).to_contain_text(MARKUP)
    expect(run.locator("#waiting")).to_be_hidden()
    assert loads == []


def test_an_open_form_gives_way_when_its_run_is_cancelled(team, visit):
    run = team.start(expense(), input={"note": "a desk", "cents": 1})
    team.item(team.ana, run)
    form, page = visit(team.ana, f"/inbox/{run}/approve"), visit(team.admin, f"/runs/{run}")
    press(page, "Cancel run")
    expect(page.get_by_text("Cancel this run?")).to_be_visible()
    press(page, "Cancel run")
    expect(form.get_by_text("No decision is needed any more")).to_be_visible()
    press(page, "Run again")
    expect(page.get_by_role("link", name="Earlier run")).to_be_visible()


def guest_chat(team, visit, delivery=None, **options):
    add_classifier(team.admin, delivery=delivery)
    profile = ok(team.admin.get("/api/agents/classifier")) | {"name": "Customs desk"}
    ok(team.admin.put("/api/agents/classifier", json=profile))
    page = visit(team.admin.member("customer", role="guest"), "/chat?agent=classifier", **options)
    page.locator("button[name=agent]").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Customs desk")
    page.wait_for_load_state()
    return page


def write(page, text):
    expect(page.locator(".composer .send")).to_be_visible()
    page.get_by_role("textbox").fill(text)
    page.get_by_role("textbox").press("Enter")


def test_a_guest_holds_a_streamed_chat_and_gets_the_result(team, visit, model):
    page = guest_chat(team, visit)
    box, said, loads = page.get_by_role("textbox"), page.locator(".bubble").last, count_loads(page)
    rest, result = threading.Event(), threading.Event()

    model.script(Reply(status=401), Reply(["蓝牙耳机？", MARKUP], hold=rest))
    write(page, "Earphones")
    expect(page.get_by_role("alert")).to_have_text("the agent cannot answer at the moment; please try again later")
    expect(box).to_have_value("Earphones")
    box.press("Enter")
    expect(said).to_have_text("蓝牙耳机？")
    rest.set()
    expect(page.locator("#turns .bubble").last).to_have_text(f"蓝牙耳机？{MARKUP}")

    model.script(*proposing(product="earphones"), envelope({"code": "8518.30"}, summary=MARKUP, hold=result))
    write(page, "Yes")
    expect(page.locator(".proposal")).to_contain_text("earphones")
    write(page, "confirm")
    expect(page.locator(".request")).to_contain_text("In progress")
    box.fill("Half a thought")
    result.set()
    expect(page.locator(".request")).to_contain_text("8518.30")
    expect(page.locator(".request")).to_contain_text(MARKUP)
    expect(box).to_have_value("Half a thought")
    assert loads == []

    press(page, "End chat")
    press(page, "End chat")
    expect(page.get_by_text("This chat has ended.")).to_be_visible()
    expect(page.locator(".bubble")).to_have_count(0)
    page.locator("#nav").get_by_text("Your requests").click()
    page.get_by_role("link", name="Customs desk").click()
    expect(page.locator(".request")).to_contain_text("8518.30")


@pytest.mark.parametrize(
    ("locale", "width", "confirm", "stages"),
    [
        ("en-GB", 1280, "Confirm and submit", ["Replaced", "Declined"]),
        ("en-GB", 360, "Confirm and submit", ["Replaced", "Declined"]),
        ("zh-CN", 360, "确认提交", ["已替换", "未通过"]),
    ],
)
def test_a_guest_confirms_amends_and_is_told_of_a_rejection(team, visit, model, locale, width, confirm, stages):
    team.publish(review())
    page = guest_chat(
        team, visit, {"mode": "plan", "plan": "p"}, locale=locale, viewport={"width": width, "height": 700}
    )
    long = "tea " + "x" * 300
    model.script(*proposing(product=long))
    write(page, "Tea")
    expect(page.locator(".proposal dd")).to_have_text(f'"{long}"')
    assert (page.evaluate("document.documentElement.scrollWidth"), team.all_of("/api/state/entries")) == (width, [])
    press(page, confirm)
    expect(page.locator(".request")).to_be_visible()
    page.wait_for_load_state()

    model.script(*proposing(product="coffee", replaces=page.url.rpartition("/")[2]))
    write(page, "Make that coffee")
    expect(page.locator(".proposal dd")).to_have_text(['"coffee"', f'"{long}"'])
    press(page, confirm)
    expect(page.locator(".request")).to_have_count(2)
    ok(team.decide(next_run(team.ana), decision="rejected"))
    expect(page.locator(".request .badge")).to_have_text(stages)
    expect(page.locator("main")).not_to_contain_text("refused")


def test_a_proposal_that_is_turned_down_cannot_be_confirmed_from_another_tab(team, visit, model):
    page = guest_chat(team, visit)
    model.script(*proposing(product="tea"))
    write(page, "Tea")
    expect(page.locator(".proposal")).to_be_visible()
    other = page.context.new_page()
    other.goto(page.url)
    press(page, "Do not submit")
    expect(page.get_by_text("Withdrawn, and not submitted")).to_be_visible()
    press(other, "Confirm and submit")
    expect(other.locator("#sending")).to_contain_text("no longer open")
    assert team.all_of("/api/state/entries") == []


def test_stopping_or_reloading_mid_reply_gives_the_message_back(team, visit, model):
    page, hold = guest_chat(team, visit), threading.Event()
    for interrupt in (lambda: press(page, "Stop"), page.reload):
        model.script(Reply(["Half", " of it"], hold=hold))
        write(page, "A long question")
        expect(page.locator(".streaming")).to_have_text("Half")
        interrupt()
        expect(page.get_by_role("textbox")).to_have_value("A long question")
        expect(page.locator(".bubble")).to_have_count(0)
        eventually(lambda: model.open == ok(team.admin.get("/api/agent-runtime/metrics"))["inFlight"] == 0)
    hold.set()


def test_markdown_is_rendered_but_loads_nothing_and_cannot_draw_a_card(team, visit, model):
    page = guest_chat(team, visit)
    card = '<section class="card proposal"><button>Confirm and submit</button></section>'
    links = "![x](http://127.0.0.1:9/x.png) [a](javascript:alert(1)) [b](/sign-out)"
    model.script(Reply([f"**Bold**\n\n| a |\n|--:|\n| 1 |\n\n{links}\n\n{card}"]))
    write(page, "Hello")
    expect(page.locator(".bubble strong")).to_have_text("Bold")
    expect(page.locator(".bubble td")).to_have_text("1")
    expect(page.locator(".bubble a")).to_have_text(["x"])
    expect(page.locator(".bubble img, .proposal")).to_have_count(0)


def test_a_chat_gives_its_refusals_in_chinese(team, visit, model):
    add_classifier(team.admin)
    page = visit(team.ana, f"/chat/{Chat(team.ana, 'classifier').id}", locale="zh-CN")
    model.script(Reply(status=500))
    write(page, "耳机")
    expect(page.get_by_role("alert")).to_contain_text("模型调用失败（the model")


def test_every_page_fits_a_phone_in_chinese(team, visit, model):
    add_classifier(team.admin)
    unbroken = "x" * 200
    team.publish(expense(), "p")
    run, long = team.start(input={"note": unbroken, "cents": 1}, key=unbroken), team.start(long_plan(200), "long")
    team.item(team.ana, run)
    path = f"/api/state/entries/tasks/1/requests/{unbroken[:100]}"
    event = ok(team.ana.put(path, json={"value": {"note": MARKUP, unbroken: unbroken}}))["eventId"]
    chat = Chat(team.ana, "classifier")
    chat.say(unbroken)
    ok(team.admin.put("/api/members/ana", json={"role": "admin"}))
    page = visit(team.ana, "/inbox", locale="zh-CN", color_scheme="dark", viewport={"width": 360, "height": 700})
    for address in (
        *("/inbox", f"/inbox/{run}/approve", "/runs", f"/runs/{run}", f"/runs/{long}", "/plans", "/plans/long"),
        *(
            "/chat",
            "/chat/requests",
            f"/chat/{chat.id}",
            "/dashboard/agent-runtime",
            "/state",
            "/state/intake",
            "/state/wakes",
            "/state/rules",
        ),
        *("/connections", "/connections/hooks", "/plans/p", f"/state/events/{event}"),
    ):
        page.goto(address)
        expect(page.locator("#nav")).to_contain_text("待办")
        assert page.evaluate("document.documentElement.scrollWidth") == 360, address
    expect(page.locator(".fields")).to_contain_text(MARKUP)


def test_a_start_form_left_open_starts_nothing_and_a_plan_can_be_retired_on_a_phone(team, visit):
    team.publish(expense(), "expense")
    page = visit(team.admin, "/plans/expense", viewport={"width": 360, "height": 700})
    page.get_by_label("note").fill("A keyboard")
    page.get_by_label("cents").fill("12950")
    team.publish(expense() | {"description": "A later version"}, "expense")
    press(page, "Start")
    expect(page.get_by_text("A later version", exact=True)).to_be_visible()
    assert "409" in visit.errors.pop()
    expect(page.get_by_label("cents")).to_have_value("12950")
    assert ok(team.admin.get("/api/runs"))["items"] == []
    press(page, "Retire")
    press(page, "Retire")
    expect(page.get_by_text("This plan is retired")).to_be_visible()


PHONE = {"viewport": {"width": 360, "height": 700}}


def open_order(team, visit):
    run = team.start(order(), input={"lines": lines(30)})
    team.item(team.ana, run)
    page = visit(team.ana, f"/inbox/{run}/approve", **PHONE)
    page.get_by_label("Comment").fill("Only if it ships by May")
    return run, page


def allow_failed_requests(visit):
    visit.errors[:] = [error for error in visit.errors if "Failed to load resource" not in error]


def test_a_long_order_fits_a_phone_and_its_refusal_and_outcome_are_in_sight(team, visit):
    _, page = open_order(team, visit)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    total = page.get_by_role("cell", name="14,994").last.bounding_box()
    assert total["x"] + total["width"] < 360
    page.get_by_label("Comment").evaluate("box => box.value = 'x'.repeat(10001)")
    press(page, "Reject")
    expect(page.get_by_text("Your decision was not recorded")).to_be_in_viewport()
    page.get_by_label("Comment").fill("Fine")
    press(page, "Approve")
    expect(page.get_by_text("Approved by ana")).to_be_in_viewport()
    expect(page.get_by_text("not recorded")).to_have_count(0)
    page.reload()
    expect(page.get_by_text("Approved by ana")).to_be_in_viewport()
    allow_failed_requests(visit)


def test_a_decision_outlives_a_dropped_connection_and_an_ended_session(team, visit):
    run, page = open_order(team, visit)
    page.context.set_offline(True)
    press(page, "Reject")
    expect(page.get_by_text("The server did not reply")).to_be_in_viewport()
    page.context.set_offline(False)
    page.context.clear_cookies()
    press(page, "Reject")
    expect(page.locator(".unsent")).to_contain_text("Your session has ended, so nothing was sent")
    page.locator(".unsent").get_by_role("link", name="Sign in").click()
    page.fill("[name=key]", team.ana.key)
    page.press("[name=key]", "Enter")
    expect(page.get_by_text("You chose: Reject")).to_be_in_viewport()
    expect(page.get_by_label("Comment")).to_have_value("Only if it ships by May")
    assert team.read(run)["status"] == "running"
    press(page, "Reject")
    expect(page.locator("blockquote")).to_have_text("Only if it ships by May")
    allow_failed_requests(visit)


def test_forms_recover_when_another_tab_has_signed_in_again(team, visit):
    _, page = open_order(team, visit)
    plain, other = page.context.new_page(), page.context.new_page()
    plain.goto("/plans")
    page.context.clear_cookies()
    other.goto("/plans")
    other.fill("[name=key]", team.ana.key)
    other.press("[name=key]", "Enter")
    other.wait_for_url("**/plans")
    press(plain, "Sign out")
    expect(plain.get_by_role("link", name="Open the page again")).to_be_visible()
    plain.wait_for_load_state()
    plain.reload()
    expect(plain.get_by_role("heading", level=1)).to_have_text("Plans")
    press(page, "Approve")
    expect(page.get_by_text("You chose: Approve")).to_be_visible()
    press(page, "Approve")
    expect(page.locator("blockquote")).to_have_text("Only if it ships by May")
    allow_failed_requests(visit)


def test_a_live_page_says_why_it_has_stopped(team, visit):
    page = visit(team.ana, "/inbox")
    shown_again = "document.dispatchEvent(new Event('visibilitychange'))"
    ok(team.admin.put("/api/members/ana", json={"role": "guest"}))
    eventually(lambda: page.request.get("/inbox").status == 403)
    page.evaluate(shown_again)
    expect(page.locator(".stopped")).to_contain_text("may not do this")
    page.context.clear_cookies()
    page.evaluate(shown_again)
    expect(page.locator(".stopped")).to_contain_text("Your session has ended")
    expect(page.get_by_text("The connection is lost")).to_be_hidden()
    allow_failed_requests(visit)


def test_rows_defaults_and_local_times_are_edited_and_survive_a_reload(team, visit):
    ship = {"type": "object", "properties": {"city": "string", "zip": "string?", "tags": "[string]?"}}
    stops = {"type": "array", "items": ship, "default": [{"city": "Bern"}, {"city": "Chur", "tags": ["cold"]}]}
    at, within = {"type": "timestamp", "default": "2027-07-01T09:00:00Z"}, {"type": "duration", "default": "PT90M"}
    home = ship | {"default": {"city": "Bern", "zip": "3000"}}
    team.publish(order(stops=stops, ship=home, at=at, until="timestamp", within=within))
    page = visit(team.ana, "/plans/p", timezone_id="Asia/Shanghai", **PHONE)

    def control(path):
        return page.locator(f'[name="input.{path}"]')

    expect(control("at")).to_have_value("2027-07-01T17:00")
    control("ship.city").fill("Basel")
    page.locator('[data-row="input.stops.0"] > .remove').click()
    page.locator('[data-list="input.stops"] > .add').click()
    page.keyboard.type("Sion")
    page.locator('[data-list="input.stops.3.tags"] > .add').click()
    page.keyboard.type("dry")
    page.reload()
    expect(page.get_by_text("has been restored")).to_be_visible()
    press(page, "Start")
    expect(control("until")).to_be_focused()
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    control("until").fill("2027-12-24T08:00")
    press(page, "Start")
    expect(page.locator("#input")).to_contain_text("24 Dec 2027, 08:00")
    assert team.read(page.url.rpartition("/")[2])["input"] == {
        "lines": [],
        "stops": [{"city": "Chur", "tags": ["cold"]}, {"city": "Sion", "tags": ["dry"]}],
        "ship": {"city": "Basel", "zip": "3000"},
        "at": "2027-07-01T09:00:00Z",
        "until": "2027-12-24T00:00:00Z",
        "within": "PT90M",
    }
    allow_failed_requests(visit)


def test_an_approvers_view_of_a_run_follows_it_to_its_end_on_a_phone(team, visit):
    run = team.start(expense(), input={"note": MARKUP, "cents": 12950})
    team.item(team.ana, run)
    page = visit(team.ana, f"/runs/{run}", viewport={"width": 360, "height": 700})
    expect(page.locator("#own")).to_contain_text(f"Pay for {MARKUP}?")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    team.approve(run)
    expect(page.get_by_role("heading", level=1)).to_contain_text("Succeeded")
    expect(page.locator("#own")).to_contain_text("Approved")
    expect(page.locator("main")).not_to_contain_text(re.compile("12,?950"))
