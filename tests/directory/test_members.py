from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from loopplan.base import clock
from loopplan.services.directory import keys, members
from tests.console.support import Visitor, invitation_for, invited, is_signed_in, signed_in
from tests.support.deployment import User, ok, refusal

CHANNEL = {"webhook": "http://127.0.0.1/never", "secret": "whsec_" + "a" * 40}


def away(delegate="bo", days=1):
    return {"until": (clock.now() + timedelta(days=days)).isoformat(), "delegate": delegate}


@pytest.fixture
def ana(admin):
    ok(admin.put("/api/members/bo", json={}))
    return admin.member("ana", name="Ana Lima", email="ana@example.com", manager="bo")


def test_a_patch_changes_only_the_fields_that_it_sends(admin, ana, deployment):
    before = ok(admin.patch("/api/members/ana", json={"channels": [CHANNEL], "role": "admin"}))
    assert (before["name"], before["manager"], len(before["channels"])) == ("Ana Lima", "bo", 1)
    ok(admin.patch("/api/members/ana", json={"name": "Ana", "manager": None}))
    del before["manager"]
    assert ok(admin.get("/api/members/ana")) == before | {"name": "Ana"}
    assert CHANNEL["secret"] not in str(deployment.mongo.directory.find_one(f"{admin.tenant}/Member/ana"))


def test_a_member_changes_only_their_own_duty(ana):
    assert ok(ana.patch("/api/members/ana", json={"onDuty": False}))["onDuty"] is False
    others = [{"manager": None}, {"email": "a@b.test"}, {"role": "admin"}, {"aliases": ["bo"]}, {"name": "Bo"}]
    for member, changes in [("bo", {"onDuty": False}), *(("ana", one) for one in others)]:
        assert refusal(ana.patch(f"/api/members/{member}", json=changes)) == (403, "forbidden")


def test_an_unsound_change_is_refused_with_its_cause(admin, ana):
    for member, changes, expected, cause in [
        ("bo", {"email": "ANA@example.com"}, (409, "member.email_taken"), '"ana"'),
        ("bo", {"email": "bo"}, (422, "request.invalid"), "e-mail address"),
        ("bo", {"manager": "bo"}, (422, "request.invalid"), "own manager"),
        ("bo", {"manager": "nobody"}, (422, "request.invalid"), '"nobody"'),
        ("bo", {"away": away("ana")}, (422, "request.invalid"), "member away"),
        ("admin", {"role": "member"}, (409, "member.own_role"), "own admin role"),
        ("nobody", {}, (404, "not_found"), '"nobody"'),
    ]:
        response = admin.patch(f"/api/members/{member}", json=changes)
        assert refusal(response) == expected and cause in response.json()["message"]
    assert refusal(admin.post("/api/members", json={"id": "ana"})) == (409, "member.exists")
    assert refusal(admin.post("/api/members", json={})) == (422, "request.invalid")


def test_only_the_member_or_an_admin_says_that_they_are_away(admin, ana):
    assert ok(ana.put("/api/members/ana/away", json=away()))["away"]["delegate"] == "bo"
    assert refusal(ana.put("/api/members/bo/away", json=away("ana"))) == (403, "forbidden")
    assert refusal(admin.agent("ana").delete("/api/members/ana/away")) == (403, "forbidden")
    assert "away" not in ok(admin.delete("/api/members/ana/away"))


def test_an_absence_needs_an_end_in_the_future_and_another_member_who_is_no_guest(admin, ana):
    ok(admin.put("/api/members/visitor", json={"role": "guest"}))
    for given, cause in [
        (away(days=-1), "future"),
        (away() | {"until": "9999-12-31T23:59:59-23:00"}, "before the year 9999"),
        (away() | {"until": "2030-01-01T00:00:00"}, "timezone"),
        (away("ana"), "another member"),
        (away("nobody"), "no member"),
        (away("visitor"), "guest"),
    ]:
        response = ana.put("/api/members/ana/away", json=given)
        assert refusal(response) == (422, "request.invalid") and cause in response.text


def test_apply_keeps_an_absence_and_a_duty_and_takes_a_report_before_their_manager(admin, ana, tmp_path):
    ok(ana.put("/api/members/ana/away", json=away()))
    before = ok(ana.patch("/api/members/ana", json={"onDuty": False}))
    assert ok(admin.put("/api/members/ana", json=before)) == before
    (tmp_path / "team.yaml").write_text(
        "{kind: Member, id: ana, manager: cy}\n---\n{kind: Member, id: cy, manager: di}"
    )
    applied = admin.cli("apply", tmp_path)
    assert applied.returncode == 0 and (applied.stdout + applied.stderr).count("name.unknown") == 1
    after = ok(admin.get("/api/members/ana"))
    assert (after["away"], after["onDuty"], after["manager"], after.get("name")) == (before["away"], False, "cy", None)
    assert ok(admin.put("/api/members/ana", json={"onDuty": True}))["onDuty"] is True


def test_nothing_of_a_removed_member_works_even_if_the_id_is_used_again(admin, ana):
    ok(admin.patch("/api/members/ana", json={"role": "admin"}))
    namesake, sessions = admin.agent("ana"), [signed_in(ana), invited(admin, "ana")]
    links = [invitation_for(admin, "ana"), invitation_for(ana, "bo")]
    unrelated = invitation_for(admin, "bo")
    assert ok(admin.delete("/api/members/ana")) == {"outcome": "applied"}
    assert refusal(admin.get("/api/members/ana")) == refusal(admin.delete("/api/members/ana")) == (404, "not_found")
    ok(admin.put("/api/members/ana", json={}))
    assert refusal(ana.get("/api/me")) == (401, "unauthorized")
    assert not any(map(is_signed_in, sessions))
    assert [Visitor(admin.url).get(link).status_code for link in (*links, unrelated)] == [403, 403, 200]
    assert ok(namesake.get("/api/me"))["role"] == "agent"


def test_a_removed_member_is_no_longer_in_a_scope_a_delegate_or_a_manager(admin, ana):
    ok(admin.put("/api/scopes/ops", json={"members": ["ana", "bo"], "channels": [CHANNEL]}))
    ok(ana.put("/api/members/ana/away", json=away()))
    ok(admin.delete("/api/members/bo"))
    scope = ok(admin.get("/api/scopes/ops"))
    assert (scope["members"], len(scope["channels"])) == (["ana"], 1)
    assert ok(admin.get("/api/members/ana")).keys().isdisjoint({"away", "manager"})


def test_a_removed_members_name_can_still_be_shown(admin, ana, deployment):
    for name in ("Cy the first", "Cy the second"):
        admin.delete("/api/members/cy")
        ok(admin.put("/api/members/cy", json={"name": name}))
    ok(admin.delete("/api/members/ana"))
    names = deployment.call(lambda services: members.display_names(services, admin.tenant, ["ana", "bo", "cy", "di"]))
    assert names == {"ana": "Ana Lima", "bo": "bo", "cy": "Cy the second", "di": "di"}


def test_a_tenant_is_never_left_without_an_admin(admin):
    assert refusal(admin.delete("/api/members/admin")) == (409, "member.own_removal")
    other = admin.member("other", role="admin")
    with ThreadPoolExecutor() as pool:
        answers = pool.map(User.delete, (admin, other), ("/api/members/other", "/api/members/admin"))
    assert [answer.status_code for answer in answers].count(200) == 1


def test_a_key_names_who_issued_it_and_a_second_key_made_with_it_does_not_hide_that(admin):
    other = admin.member("other", role="admin")
    second = ok(other.post("/api/keys", json={"actor": {"type": "member", "id": "other"}}))
    expected = {"type": "key", "id": second["id"], "issuedBy": {"type": "member", "id": "admin"}}
    assert ok(User(admin.url, second["key"]).get("/api/me"))["credential"] == expected
    assert ok(other.agent("bot").get("/api/me"))["credential"]["issuedBy"]["id"] == "other"
    assert ok(admin.get("/api/me"))["credential"]["issuedBy"] == {"type": "system", "id": "operator"}


def test_recovering_the_admins_key_keeps_their_details(admin, deployment):
    before = ok(admin.patch("/api/members/admin", json={"name": "Root", "email": "root@example.com"}))
    deployment.call(lambda services: keys.create_tenant(services.db, admin.tenant, or_new_key=True))
    assert ok(admin.get("/api/members/admin")) == before


def test_members_from_the_command_line(admin):
    def run(*words):
        done = admin.cli(*words)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    run("member", "add", "安娜", "--name", "Ana Lima", "--email", "ana@example.com", "--manager", "admin")
    run("member", "change", "安娜", "--email", "", "--off-duty")
    run("member", "away", "安娜", "--until", f"{clock.now() + timedelta(days=3):%Y-%m-%d}", "--delegate", "admin")
    assert "安娜 Ana Lima member admin away until" in " ".join(run("member", "list").split())
    assert run("member", "away", "安娜", "--back") == "安娜 is off duty"
    link, visitor = run("member", "invite", "安娜"), Visitor(admin.url)
    assert "安娜" in run("invitation", "list")
    assert visitor.accept(link).url.path == "/inbox"
    run("member", "sign-out", "安娜")
    assert not is_signed_in(visitor)
    assert run("member", "remove", "安娜", "--reassign-to", "admin") == "removed 安娜"
