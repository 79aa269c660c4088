from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from api.console.visits import COOKIE
from loopplan.base import clock
from loopplan.services.directory import sign_in
from loopplan.services.directory.keys import hash_key
from tests.console.support import Visitor, invitation_for, invited, is_signed_in, text_of
from tests.support.deployment import ok


def test_opening_a_link_uses_nothing_up_and_its_button_signs_in_once(team, deployment):
    ok(team.admin.patch("/api/members/ana", json={"name": "Ana Lima"}))
    link, scanner, ana = invitation_for(team.admin, "ana"), Visitor(deployment.url), Visitor(deployment.url)
    assert f"signs you in to {team.admin.tenant} as Ana Lima" in scanner.read(link)
    form = scanner.hidden(link)
    assert not is_signed_in(scanner)
    assert not is_signed_in(Visitor(deployment.url, cookies={COOKIE: form["code"]}))
    assert form["code"] not in str(list(deployment.mongo.passes.find())) + team.admin.get("/api/invitations").text
    assert ana.accept(link).url.path == "/inbox"
    for refused in (scanner.post("/sign-in", data=form), scanner.get(link)):
        assert refused.status_code == 403 and "has been used" in text_of(refused)
    assert "Continue as ana" in text_of(ana.get(link))


def test_of_several_browsers_that_press_the_button_at_once_one_gets_in(team):
    link, visitors = invitation_for(team.admin, "ana"), [Visitor(team.admin.url) for _ in range(4)]
    forms = [visitor.hidden(link) for visitor in visitors]
    with ThreadPoolExecutor() as pool:
        answers = pool.map(lambda visitor, form: visitor.post("/sign-in", data=form).status_code, visitors, forms)
    assert sorted(answers) == [200, 403, 403, 403]


@pytest.mark.parametrize("ending", ["expire", "revoke", "sign out"])
def test_a_link_ends(team, deployment, ending):
    invitation, visitor = ok(team.admin.post("/api/members/ana/invitations")), Visitor(deployment.url)
    form = visitor.hidden(invitation["url"])
    assert [one["id"] for one in ok(team.admin.get("/api/invitations"))["items"]] == [invitation["id"]]
    if ending == "expire":
        deployment.mongo.passes.update_one({"id": invitation["id"]}, {"$set": {"expiresAt": clock.now()}})
    elif ending == "revoke":
        ok(team.admin.delete(f"/api/invitations/{invitation['id']}"))
    else:
        ok(team.admin.delete("/api/members/ana/sessions"))
    assert "has expired" in text_of(visitor.post("/sign-in", data=form))
    assert ok(team.admin.get("/api/invitations"))["items"] == []


def test_an_invited_person_lands_on_the_page_that_they_had_asked_for(team):
    visitor = Visitor(team.admin.url)
    assert visitor.get("/runs?status=failed&key=a%20b").url.path == "/sign-in"
    landed = visitor.accept(invitation_for(team.admin, "ana"))
    assert str(landed.url) == f"{team.admin.url}/runs?status=failed&key=a%20b"


def test_an_invited_session_names_its_invitation_and_has_the_members_present_role(team, deployment):
    invitation, ana = ok(team.admin.post("/api/members/ana/invitations")), Visitor(deployment.url)
    ana.accept(invitation["url"])
    credential = deployment.call(lambda services: sign_in.caller_of(services, ana.cookies[COOKIE])).credential
    assert (credential.type, credential.id, str(credential.issued_by)) == (
        "invitation",
        invitation["id"],
        "member:admin",
    )
    assert ana.get("/keys").status_code == 403
    ok(team.admin.patch("/api/members/ana", json={"role": "admin"}))
    assert ana.get("/keys").status_code == 200


def test_an_invited_session_is_extended_while_it_is_used(team, deployment):
    ana = invited(team.admin, "ana")
    session = {"_id": hash_key(ana.cookies[COOKIE])}
    deployment.mongo.passes.update_one(session, {"$set": {"expiresAt": clock.now() + timedelta(hours=1)}})
    assert is_signed_in(ana)
    assert deployment.mongo.passes.find_one(session)["expiresAt"] > clock.now() + timedelta(days=59)
