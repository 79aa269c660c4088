"""The audit: what is in it, its pages, and its export."""

import csv
import io
import json
from datetime import timedelta

import pytest

from loopplan.base import clock
from loopplan.model import audit_export
from loopplan.store.retention import RetentionSettings, sweep
from loopplan_client import Client
from tests.approvals.support import asking, finance, steps
from tests.connections.support import Service
from tests.console.support import MARKUP, invited, signed_in
from tests.state.support import subscribe
from tests.support.deployment import ok, refusal
from tests.support.outside import serving

FORMULA = '=HYPERLINK("https://example.com")'


def audit(office, **query):
    return office.all_of("/api/audit", **query)


def showing(summary="Pay {{ input.note }}?", **config):
    ask = {"id": "approve", "requestApproval": {"summary": summary, **config}, "with": {"note": "{{ input.note }}"}}
    return steps(ask, input={"note": "string"})


def test_each_vote_has_what_its_voter_saw_and_the_credential_that_they_used(office):
    run = office.open(showing(candidates={"scope": "finance"}, quorum=2), key="pay-1", input={"note": "Acme"})
    office.away("ben", "dee")
    ok(office.decide(run, comment="fine"))
    ok(office.decide(run, by=office.dee, decision="rejected"))
    first, second = audit(office, category="action")
    assert (first["type"], first["runId"], first["stepId"], first["plan"]) == ("approval.decided", run, "approve", "p")
    assert first["credential"] == ok(office.ana.get("/api/me"))["credential"]
    assert (second["actor"]["id"], second["onBehalfOf"], second["details"]["decision"]) == ("dee", "ben", "rejected")
    seen = {"text": "Pay Acme?", "input": {"note": "Acme"}, "key": "pay-1", "decision": "approved", "comment": "fine"}
    assert seen.items() <= first["details"].items() and first["at"] <= second["at"]
    assert audit(office, actor="dee") == [second] and audit(office, actor="ana", plan="other") == []
    assert audit(office, since=first["at"], until=second["at"]) == [first]


def test_a_decision_has_the_form_as_it_was_shown_and_as_it_was_sent(office):
    run = office.open(asking(assignee="ana", form={"amount": "integer"}, initial={"amount": 100}))
    ok(office.decide(run, form={"amount": 80}))
    [details] = [entry["details"] for entry in audit(office, actor="ana")]
    assert details["form"]["amount"]["type"] == "integer"
    assert (details["initial"], details["submitted"]) == ({"amount": 100}, {"amount": 80})


def test_a_vote_keeps_the_text_that_it_was_given_for_through_resumes_and_migrations(office):
    def votes():
        entries = audit(office, actor="ana")
        return [(entry["details"]["text"], entry["details"]["revision"]) for entry in entries]

    two = {"candidates": {"scope": "finance"}, "quorum": 2}
    run = office.open(showing(**two), input={"note": "Acme"})
    ok(office.decide(run))
    ok(office.admin.post(f"/api/runs/{run}/cancel"))
    ok(office.admin.post(f"/api/runs/{run}/resume", json={}))
    office.item(office.ben, run)
    assert votes() == [("Pay Acme?", 1)]
    office.publish(showing("Pay {{ input.note }} twice?", **two))
    ok(office.admin.post(f"/api/runs/{run}/migrate", json={"version": 2}))
    office.item(office.ana, run)
    ok(office.decide(run, key="again", revision=2))
    assert votes() == [("Pay Acme?", 1), ("Pay Acme twice?", 2)]
    by_admin = [entry["type"] for entry in audit(office, actor="admin", category="action")]
    assert by_admin == ["run.cancelled", "run.resumed", "run.migrated"]


def test_reassignments_cancellations_and_reruns_say_who_made_them(office):
    run = office.open(asking(assignee="ana"))
    ok(office.reassign(run, "ben", reason="on leave"))
    ok(office.sam.post(f"/api/runs/{run}/cancel"))
    again = ok(office.admin.post(f"/api/runs/{run}/rerun"))["runId"]
    moved, cancelled, rerun = audit(office, category="action")
    assert (moved["type"], moved["actor"]["id"], moved["onBehalfOf"]) == ("approval.reassigned", "admin", "ana")
    assert moved["details"] == {"to": "ben", "message": "on leave"}
    assert (cancelled["type"], cancelled["actor"]["id"]) == ("run.cancelled", "sam")
    assert (rerun["type"], rerun["details"]) == ("run.rerun", {"message": again})


def test_each_effect_has_its_request_and_outcome_and_no_secret(office):
    with serving((service := Service()).app):
        service.script("/refuse", 400)
        ok(office.admin.put("/api/connections/erp", json={"baseUrl": service.url, "auth": {"bearer": "s3cret"}}))
        post = {"connection": "erp", "method": "POST", "path": "/pay", "json": {"n": 1}, "headers": {"x-t": "s3cret"}}
        written = steps(
            {"sendMessage": {"scope": "finance", "text": "Paying"}},
            {"wait": "PT0.01S"},
            {"id": "pay", "httpRequest": post},
            {"writeState": {"path": "/paid/1", "value": 1}},
            {"httpRequest": post | {"path": "/refuse"}},
        )
        office.ended(run := office.start(written))
    effects = audit(office, category="effect")
    assert [(one["type"], one["subject"], one["details"]["outcome"]) for one in effects] == [
        ("message", "finance", "completed"),
        ("http_request", "erp", "completed"),
        ("write_state", "/paid/1", "completed"),
        ("http_request", "erp", "failed"),
    ]
    assert effects[1]["details"]["request"]["json"] == {"n": 1} and effects[1]["actor"] == {"type": "run", "id": run}
    assert "s3cret" not in json.dumps(audit(office))


def test_each_change_says_who_made_it_and_what_differs_and_holds_no_secret(admin, deployment):
    boss = admin.member("boss", role="admin")
    channel = {"webhook": "https://example.com/s3cret", "secret": "whsec_" + "s3cret" * 6}
    for _ in range(2):
        ok(boss.put("/api/plans/p", json=finance()))
        ok(boss.put("/api/state/rules/r", json={"pattern": "/a", "readers": {}}))
    for secret in ("s3cret", "s3cret too"):
        ok(boss.put("/api/connections/erp", json={"baseUrl": "https://example.com", "auth": {"bearer": secret}}))
    ok(boss.delete("/api/connections/erp"))
    ana = boss.member("ana", channels=[channel])
    ok(boss.patch("/api/members/ana", json={"role": "admin"}))
    assert refusal(boss.patch("/api/members/ana", json={"manager": "ana"})) == (422, "request.invalid")
    invitation = ok(boss.post("/api/members/ana/invitations"))
    ok(boss.delete(f"/api/invitations/{invitation['id']}"))
    invited(boss, "ana")
    ok(boss.delete("/api/members/ana"))
    ok(boss.post("/api/plans/p/retire"))
    subscribe(boss)
    entries = ok(admin.get("/api/audit?actor=boss"))["items"]
    assert " ".join(entry["type"] for entry in entries) == (
        "plan.published state_rule.created connection.created connection.changed connection.removed member.created "
        "key.created member.changed invitation.created invitation.revoked invitation.created member.removed "
        "key.revoked plan.retired skill.created agent.created contract.applied"
    )
    assert {entry["credential"]["id"] for entry in entries} == {ok(boss.get("/api/me"))["credential"]["id"]}
    assert entries[3]["details"] == {"secretsWritten": ["auth.bearer"]}
    assert entries[7]["details"] == {"before": {"role": "member"}, "after": {"role": "admin"}}
    assert [entry["type"] for entry in ok(admin.get("/api/audit?actor=ana"))["items"]] == ["invitation.accepted"]
    assert [entry["details"]["version"] for entry in ok(admin.get("/api/audit?plan=p"))["items"]] == [1, 1]
    stored = repr(list(deployment.mongo.audit_log.find({"tenant": admin.tenant})))
    for secret in ("s3cret", "encrypted", ana.key, invitation["url"].partition("=")[2]):
        assert secret not in stored


def test_pages_of_any_size_hold_each_entry_once_in_either_order(office):
    both = {name: [{"sendMessage": {"scope": "finance", "text": name}}] for name in "abc"}
    run = office.open(steps({"parallel": both}, *asking(assignee="ana")["steps"]))
    ok(office.decide(run))
    whole = audit(office)
    assert len({entry["id"] for entry in whole}) == len(whole) > len({entry["at"] for entry in whole})
    for order, expected in (("oldest", whole), ("newest", whole[::-1])):
        query, paged = {"order": order, "limit": 1}, []
        while (page := ok(office.admin.get("/api/audit", params=query)))["next"]:
            paged, query["cursor"] = paged + page["items"], page["next"]
        assert paged + page["items"] == expected
    with Client(office.admin.url, office.admin.key) as client:
        assert [entry.id for entry in client.audit(page_size=7)] == [entry["id"] for entry in whole]
    assert refusal(office.admin.get("/api/audit?cursor=nonsense")) == (422, "request.invalid")


def test_a_page_of_large_entries_ends_early(office):
    written = showing("Well?", candidates={"members": ["ana", "ben", "cy"]}, quorum=3)
    for _ in range(2):
        run = office.open(written, input={"note": "x" * 1_000_000})
        for voter in (office.ana, office.ben, office.cy):
            ok(office.decide(run, by=voter))
    page = ok(office.admin.get("/api/audit?category=action"))
    assert len(page["items"]) == 5 and len(audit(office, category="action", cursor=page["next"])) == 1


def test_the_command_and_the_console_export_the_same_and_show_a_formula_as_text(office):
    run = office.open(showing("{{ input.note }}", assignee="ana"), input={"note": FORMULA})
    ok(office.decide(run, comment=MARKUP))
    lines = office.admin.cli("audit").stdout.splitlines()
    assert list(map(json.loads, lines)) == audit(office)
    table, boss = office.admin.cli("audit", "--format", "csv", "--actor", "ana").stdout, signed_in(office.admin)
    [row] = csv.DictReader(io.StringIO(table))
    assert (row["text"], row["actor.id"], json.loads(row["details"])["text"]) == (f"'{FORMULA}", "ana", FORMULA)
    assert boss.get("/audit/export?actor=ana").content.decode("utf-8-sig") == table
    assert MARKUP in boss.read("/audit") and "<img src=x" not in boss.get("/audit").text


@pytest.mark.parametrize("text", ["=1", "+1", "-1", "@A1", "\t=1", "\r=1", " =1", "\uff1d1", "a;=1", 'a\n"=1'])
def test_no_cell_begins_as_a_formula_whatever_the_spreadsheet_splits_at(text):
    [cells] = csv.reader(io.StringIO(audit_export.line({"subject": text}, "csv"), newline=""))
    [cell] = filter(None, cells)
    assert cell.replace("'", "") == text and cell[0] in "'a"
    assert not any(part.lstrip(' "').startswith("=") for part in cell.replace("\n", ";").split(";"))


def test_old_changes_are_deleted_only_by_their_own_setting(office, deployment):
    mine = {"tenant": office.admin.tenant, "type": "key.created"}
    deployment.mongo.audit_log.update_many(mine, {"$set": {"at": clock.now() - timedelta(days=4000)}})
    before = audit(office)

    async def sweeps(services):
        await sweep(services.db, RetentionSettings(run_retention_days=3999))
        assert audit(office) == before
        await sweep(services.db, RetentionSettings(change_retention_days=3999))

    deployment.call(sweeps)
    assert audit(office) == [entry for entry in before if entry["type"] != "key.created"] != before
