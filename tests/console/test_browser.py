"""The console in headless Chromium. Any error in the browser's console fails the test."""

import threading

import pytest
from playwright.sync_api import expect

from tests.console.support import MARKUP, chromium, expense, long_plan
from tests.support.deployment import Deployment, ok
from tests.support.dialogue import Chat, add_classifier
from tests.support.model_server import Reply, envelope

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


def test_a_guest_holds_a_streamed_chat_and_gets_the_result(team, visit, model):
    add_classifier(team.admin)
    page = visit(team.admin.member("customer", role="guest"), "/chat?agent=classifier")
    press(page, "Start a chat")
    box, said = page.get_by_role("textbox"), page.locator(".bubble").last
    rest, result = threading.Event(), threading.Event()
    expect(page.get_by_text("Say what you need")).to_be_visible()
    page.wait_for_load_state()
    loads = count_loads(page)

    model.script(Reply(status=500), Reply(["蓝牙耳机？", MARKUP], hold=rest))
    box.fill("Earphones")
    box.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("HTTP 500")
    expect(box).to_have_value("Earphones")
    box.press("Enter")
    expect(said).to_have_text("蓝牙耳机？")
    rest.set()
    expect(said).to_have_text(f"蓝牙耳机？{MARKUP}")

    submit = Reply(calls=[("submit_request", {"product": "earphones"})])
    model.script(submit, Reply("Submitted."), envelope({"code": "8518.30"}, summary=MARKUP, hold=result))
    box.fill("Yes")
    press(page, "Send")
    expect(page.locator(".submission")).to_contain_text("earphones")
    expect(page.locator("#result")).to_contain_text("Pending")
    box.fill("Half a thought")
    result.set()
    expect(page.locator("#result")).to_contain_text("8518.30")
    expect(page.locator("#result")).to_contain_text(MARKUP)
    expect(box).to_have_value("Half a thought")
    assert loads == []

    press(page, "End chat")
    press(page, "End chat")
    expect(page.get_by_text("This chat has ended.")).to_be_visible()
    expect(page.locator(".bubble")).to_have_count(0)
    expect(page.locator("#result")).to_contain_text("8518.30")


def test_a_chat_gives_its_refusals_in_chinese(team, visit, model):
    add_classifier(team.admin)
    page = visit(team.ana, f"/chat/{Chat(team.ana, 'classifier').id}", locale="zh-CN")
    model.script(Reply(status=500))
    page.get_by_role("textbox").fill("耳机")
    page.get_by_role("textbox").press("Enter")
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
        *("/chat", f"/chat/{chat.id}", "/dashboard/agent-runtime", "/state", "/state/intake", "/state/wakes"),
        f"/state/events/{event}",
    ):
        page.goto(address)
        expect(page.locator("#nav")).to_contain_text("待办")
        assert page.evaluate("document.documentElement.scrollWidth") == 360, address
    expect(page.locator(".fields")).to_contain_text(MARKUP)
