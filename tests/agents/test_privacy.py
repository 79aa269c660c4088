"""A facade is no way round the rules on state."""

import pytest

from tests.state.support import put, result_of
from tests.support.deployment import ok, refusal
from tests.support.dialogue import Chat, add_classifier
from tests.support.model_server import Reply, envelope
from tests.support.plans import Team, review

LOOK = Reply(calls=[("state_list", {}), *(("state_read", {"path": name}) for name in ("open", "staff", "ruled"))])


@pytest.fixture
def ana(admin):
    """Everyone reads `open`, she and not the facade reads `staff`, and the facade and not she reads `ruled`."""
    add_classifier(admin, tools=["state_read", "state_list"])
    for name, readers in (("staff", {"members": ["ana"]}), ("ruled", {"agents": ["classifier"]})):
        ok(admin.put(f"/api/state/rules/{name}", json={"pattern": f"/tasks/*/{name}", "readers": readers}))
    for name in ("open", "staff", "ruled"):
        ok(put(admin, f"/tasks/1/{name}", f"value of {name}"))
    return admin.member("ana")


def read_by(model):
    listing, *values = (one["content"] for one in model.requests[-1]["messages"] if one["role"] == "tool")
    read = {name for name in ("open", "staff", "ruled") if f"value of {name}" in repr(values)}
    assert read == {name for name in ("open", "staff", "ruled") if name in listing}
    return read


def test_a_woken_facade_reads_only_where_a_rule_names_it(admin, ana, model):
    model.script(LOOK, envelope({"code": "1"}))
    result_of(admin, ok(put(ana, "/tasks/1/requests/a")), "classifier")
    assert read_by(model) == {"open", "ruled"}


def test_in_a_dialogue_a_facade_reads_only_what_its_partner_may_read_too(ana, model):
    model.script(LOOK, Reply("Done."))
    Chat(ana, "classifier", taskId="1").say()
    assert read_by(model) == {"open"}


def test_a_confirmed_request_is_held_to_the_rules_on_writing(admin, ana, model):
    ok(admin.put("/api/state/rules/closed", json={"pattern": "/tasks/*/requests", "writers": {}}))
    chat = Chat(ana, "classifier", taskId="1")
    assert refusal(chat.confirm(chat.propose(model, product="tea"))) == (403, "forbidden")


def test_a_request_that_meets_someone_elses_run_is_told_nothing_of_it(admin, model):
    team = Team(admin)
    team.publish(review())
    add_classifier(admin, delivery={"mode": "plan", "plan": "p"})
    chat = Chat(admin.member("ben"), "classifier", taskId="1")
    other = team.start(key=f"/tasks/1/requests/{chat.id}")
    result = chat.result(chat.submit(model, product="tea"))
    assert result["error"]["code"] == "run.duplicate" and other not in repr(result)
