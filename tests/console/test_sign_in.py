import re
import secrets
from datetime import timedelta

import pytest

from api.console import site
from api.console.visits import COOKIE
from loopplan.base import clock
from loopplan.services.directory.keys import hash_key
from tests.console.support import Visitor, signed_in, text_of
from tests.support.deployment import ok

OPEN_TO_ALL = ("/sign-in", "/sign-in/oidc", "/sign-in/oidc/callback", "/sign-in/teams", "/static/{name}")


def addresses(method):
    routers = [module.router for module in vars(site).values() if hasattr(module, "router")]
    paths = [route.path for router in routers for route in router.routes if method in route.methods]
    assert len(paths) > 10
    return paths


def filled(path):
    return re.sub(r"{\w+}", "x", path)


def test_a_key_becomes_a_cookie_that_scripts_cannot_read_and_the_store_does_not_hold(admin, deployment):
    visitor = Visitor(admin.url)
    fields = visitor.hidden("/sign-in")
    before = visitor.cookies[COOKIE]
    response = visitor.post("/sign-in", data=fields | {"key": f" {admin.key}\n"})
    assert response.url.path == "/inbox"
    cookie = response.history[0].headers["set-cookie"]
    assert "HttpOnly" in cookie and "SameSite=lax" in cookie and admin.key not in cookie
    assert visitor.cookies[COOKIE] != before
    assert visitor.cookies[COOKIE] not in str(list(deployment.mongo.passes.find()))
    assert visitor.get("/api/me").status_code == 401


def test_every_page_sends_a_stranger_to_sign_in(deployment):
    for path in addresses("GET"):
        if path not in OPEN_TO_ALL:
            assert Visitor(deployment.url).get(filled(path)).url.path == "/sign-in", path


def test_every_form_is_refused_without_its_own_sessions_token(ana, boss):
    own, another = (visitor.hidden("/chat")["csrf"] for visitor in (boss, ana))
    attempts = [
        ({}, {}),
        ({"csrf": another}, {}),
        ({"csrf": "é"}, {}),
        ({"csrf": own}, {"Sec-Fetch-Site": "same-site"}),
    ]
    for path in addresses("POST"):
        for form, headers in attempts:
            response = boss.post(filled(path), data=form, headers=headers)
            assert (response.status_code, "form.stale" in response.text) == (403, True), path


def test_a_visitor_comes_back_to_the_page_that_they_asked_for(admin):
    assert str(Visitor(admin.url).sign_in(admin.key, "/runs?status=failed").url) == f"{admin.url}/runs?status=failed"


@pytest.mark.parametrize("target", ["//elsewhere.test", "/\\elsewhere.test", "/\t/elsewhere.test", "https://a.test"])
def test_signing_in_never_leads_to_another_site(admin, target):
    visitor = Visitor(admin.url)
    form = visitor.hidden("/sign-in") | {"key": admin.key, "next": target}
    assert visitor.post("/sign-in", data=form, follow_redirects=False).headers["location"] == "/"


def test_a_wrong_key_and_an_agents_key_are_told_why(team):
    for key, reason in (("lp_wrong", "unknown or has been revoked"), (team.bot.key, "the console is for people")):
        response = Visitor(team.admin.url).sign_in(key)
        assert response.status_code == 403 and reason in text_of(response) and key not in response.text


def test_a_browser_that_keeps_no_cookie_is_told_so(admin):
    assert "allow cookies" in text_of(Visitor(admin.url).post("/sign-in", data={"key": admin.key}))


@pytest.mark.parametrize("ending", ["sign out", "revoke", "expire"])
def test_a_session_ends(team, deployment, ending):
    key = ok(team.admin.post("/api/keys", json={"actor": {"type": "member", "id": "ana"}}))
    visitor = Visitor(deployment.url)
    assert visitor.sign_in(key["key"]).url.path == "/inbox"
    cookie = visitor.cookies[COOKIE]
    if ending == "sign out":
        visitor.submit("/sign-out")
    elif ending == "revoke":
        ok(team.admin.delete(f"/api/keys/{key['id']}"))
    else:
        past = clock.now() - timedelta(seconds=1)
        deployment.mongo.passes.update_one({"_id": hash_key(cookie)}, {"$set": {"expiresAt": past}})
    assert Visitor(deployment.url, cookies={COOKIE: cookie}).get("/inbox").url.path == "/sign-in"


def test_a_session_of_an_earlier_release_works_until_its_member_is_signed_out(team, deployment):
    token = secrets.token_urlsafe()
    stored = {"kind": "session", "keyHash": hash_key(team.ana.key), "expiresAt": clock.now() + timedelta(days=1)}
    deployment.mongo.passes.insert_one({"_id": hash_key(token), **stored})
    visitor = Visitor(deployment.url, cookies={COOKIE: token})
    assert visitor.get("/inbox").url.path == "/inbox"
    ok(team.ana.delete("/api/members/ana/sessions"))
    assert visitor.get("/inbox").url.path == "/sign-in"


def test_without_a_provider_single_sign_on_is_not_offered(deployment):
    assert "/sign-in/oidc" not in Visitor(deployment.url).get("/sign-in").text
    assert "has not set up single sign-on" in text_of(Visitor(deployment.url).get("/sign-in/oidc"))


def test_a_guest_reaches_only_chat_and_a_member_not_the_dashboard(team, ana):
    guest = signed_in(team.admin.member("customer", role="guest"))
    assert guest.get("/").url.path == "/chat"
    assert "bot" not in guest.read("/chat")
    for path in addresses("GET"):
        if path not in ("/", *OPEN_TO_ALL) and not path.startswith("/chat"):
            assert guest.get(filled(path)).status_code in (403, 404), path
    assert ana.get("/dashboard/agent-runtime").status_code == 403
    assert ana.submit("/dashboard/agent-runtime/reset").status_code == 403
