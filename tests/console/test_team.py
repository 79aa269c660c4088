import html
import re
from datetime import timedelta

from loopplan.base import clock
from tests.console.support import MARKUP, Visitor, expense, is_signed_in, text_of
from tests.support.deployment import User, ok

NEXT_WEEK = (clock.now() + timedelta(days=7)).date().isoformat()


def secret_on(page):
    return html.unescape(re.search(r'id="secret"[^>]*>([^<]+)', page.text)[1])


def test_an_admin_adds_changes_invites_and_removes_a_member(team, boss):
    assert boss.submit("/members", id="bo", name=MARKUP, email="", role="member").url.path == "/members/bo"
    assert "Saved." in text_of(boss.submit("/members/bo", name=MARKUP, email="bo@a.test", role="admin", manager="ana"))
    stored = ok(team.admin.get("/api/members/bo"))
    assert (stored["email"], stored["role"], stored["manager"]) == ("bo@a.test", "admin", "ana")
    link, bo = secret_on(boss.submit("/members/bo/invite")), Visitor(team.admin.url)
    ok(team.admin.put("/api/scopes/ops", json={"name": MARKUP, "members": ["bo"]}))
    for page in (link, "/members", "/members/bo", "/members/ana", "/scopes", "/scopes/ops", "/invitations", "/keys"):
        shown = boss.get(page).text
        assert "&lt;img src=x" in shown and "<img src=x" not in shown, page
    assert bo.accept(link).url.path == "/inbox"
    assert boss.submit("/members/bo/remove", reassignTo="ana").url.path == "/members"
    assert not is_signed_in(bo)


def test_removing_someone_with_open_approvals_asks_who_takes_them(team, boss):
    run = team.start(expense(), input={"note": "a desk", "cents": 1})
    team.item(team.ana, run)
    bo, refused = team.admin.member("bo"), boss.submit("/members/ana/remove", reassignTo="")
    assert refused.status_code == 409 and "has open approvals" in text_of(refused)
    assert boss.submit("/members/ana/remove", reassignTo="bo").url.path == "/members"
    assert team.item(bo, run)["stepId"] == "approve"


def test_a_refused_form_says_why_and_keeps_what_was_typed(boss):
    for page, given, status, cause in [
        ("/members", {"id": "ana"}, 409, "already a member"),
        ("/members", {"id": "a b"}, 422, "no spaces"),
        ("/members/ana", {"email": "ana"}, 422, "expected an e-mail address"),
        ("/scopes", {"id": "ops"}, 409, "already a scope"),
    ]:
        refused = boss.submit(page, name="Typed with care", role="member", **given)
        assert refused.status_code == status and cause in text_of(refused) and "Typed with care" in refused.text


def test_a_member_is_away_until_a_day_begins_in_their_own_zone(team, ana):
    for zone, offset in (("Asia/Shanghai", "+08:00"), ("../nowhere", "Z"), ("", "Z")):
        page = ana.submit("/members/ana/away", until=NEXT_WEEK, delegate="admin", timezone=zone)
        assert "admin decides approvals meanwhile" in text_of(page)
        assert ok(team.ana.get("/api/members/ana"))["away"]["until"] == f"{NEXT_WEEK}T00:00:00{offset}"
    for day in ("0001-01-01", "9999-12-31", "soon"):
        assert ana.submit("/members/ana/away", until=day, delegate="admin", timezone="Asia/Tokyo").status_code == 422
    assert "meanwhile" not in text_of(ana.submit("/members/ana/back"))
    assert "Go on duty" in text_of(ana.submit("/members/ana/duty", onDuty="no"))


def test_a_member_sees_the_team_and_changes_nobody_else(ana):
    assert "Add a member" not in ana.read("/members") + ana.read("/scopes/ops")
    assert "Being away" not in ana.read("/members/admin")
    assert [ana.get(page).status_code for page in ("/keys", "/invitations")] == [403, 403]
    fields = {"id": "x", "role": "admin", "until": NEXT_WEEK, "delegate": "ana", "type": "member"}
    actions = ("away", "back", "duty", "invite", "sign-out", "unlink", "remove")
    for page in (
        *("/members", "/members/ana", "/members/ana/invite", "/members/ana/unlink", "/scopes", "/scopes/ops"),
        *("/keys", "/keys/x/revoke", "/invitations/x/revoke", *(f"/members/admin/{one}" for one in actions)),
    ):
        assert ana.submit(page, add="ana", holder="ana", **fields).status_code == 403, page


def test_an_admin_fills_a_scope_and_its_channels_stay(team, boss):
    assert boss.submit("/scopes", id="finance").url.path == "/scopes/finance"
    channel = {"webhook": "http://127.0.0.1/never", "secret": "whsec_" + "a" * 40}
    ok(team.admin.put("/api/scopes/finance", json={"members": ["admin"], "channels": [channel]}))
    for change in ({"type": "member", "add": "ana"}, {"type": "agent", "add": "bot"}) * 2:
        boss.submit("/scopes/finance", **change)
    boss.submit("/scopes/finance", type="member", remove="admin")
    assert 'no member "nobody"' in text_of(boss.submit("/scopes/finance", type="member", add="nobody"))
    scope = ok(team.admin.get("/api/scopes/finance"))
    assert (scope["members"], scope["agents"], len(scope["channels"])) == (["ana"], ["bot"], 1)


def test_an_admin_sees_a_new_key_once_and_revokes_it(team, boss):
    bot = User(team.admin.url, secret_on(boss.submit("/keys", type="agent", holder="bot")))
    key_id = ok(bot.get("/api/me"))["credential"]["id"]
    assert f"{key_id} Issued by admin" in boss.read("/keys") and bot.key not in boss.read("/keys")
    assert "Revoked" in text_of(boss.submit(f"/keys/{key_id}/revoke"))
    assert bot.get("/api/me").status_code == 401
