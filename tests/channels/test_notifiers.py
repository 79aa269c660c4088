from tests.channels.support import attempts, cause, posting, retry, set_channels
from tests.support.deployment import eventually, ok
from tests.support.plans import approval, plan


def test_an_approver_gets_a_real_email_with_a_link(team, mail_server, deployment):
    ok(team.admin.put("/api/members/ana", json={"channels": [{"notifier": "mail", "to": "ana+work@example.com"}]}))
    step = approval("approve", summary='退款 <a href="x">50</a> & more')
    run = team.start(plan([step], ["approve.approved > done", "approve.rejected > failure"]), name="refund")
    [mail] = eventually(lambda: mail_server.mail["ana+work@example.com"])
    assert (mail["subject"], mail.get_content_type()) == ("Approval needed: refund", "text/plain")
    lines = mail.get_content().strip().splitlines()
    assert lines == ['退款 <a href="x">50</a> & more', "", f"{deployment.url}/inbox/{run}/approve"]


def test_to_cannot_change_the_operators_url(team, mail_server):
    set_channels(team, {"notifier": "mail", "to": "ops@example.com,&from=boss@example.com&bcc=spy@example.com"})
    team.ended(team.start(posting()))
    [mail] = mail_server.mail["ops@example.com"]
    assert "loopplan@example.com" in mail["from"] and "spy@example.com" not in mail_server.mail


def test_a_scopes_notifier_is_part_of_the_delivery(team):
    set_channels(team, {"notifier": "dead"})
    run = team.start(posting(retry=retry(2)))
    assert cause(team, run)["code"] == "delivery.failed"
    assert attempts(team, run) == [("failed", 1), ("failed", 2)]
    set_channels(team, {"notifier": "nonsense"})
    assert cause(team, team.start())["code"] == "notifier.invalid"
