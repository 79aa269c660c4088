"""A plan that is written as steps, on the real stack."""

import signal

import pytest

from tests.support.deployment import eventually, ok, refusal
from tests.support.outside import Receiver, serving
from tests.support.plans import Team
from tests.support.steps import source


def publish(team, text, name="p"):
    return ok(team.admin.put(f"/api/plans/{name}", content=source(text)))


def start(team, text, **plan_input):
    publish(team, text)
    return team.start(input=plan_input)


@pytest.fixture
def receiver():
    with serving((one := Receiver()).app):
        yield one


def test_outputs_reach_later_steps_across_the_loss_of_a_worker(deploy, receiver):
    deployment = deploy().start()
    team = Team(deployment.new_tenant())
    ok(team.admin.put("/api/connections/erp", json={"baseUrl": receiver.url}))
    plan = """
        input: {lines: [string]}
        steps:
          - id: each
            forEach: "{{ input.lines }}"
            do:
              - {id: reserve, httpRequest: {connection: erp, method: POST, path: "/lines/{{ item }}"}}
              - {id: check, if: item == 'b', requestApproval: {assignee: ana, summary: "{{ item }}?"}}
            result: {line: "{{ item }}", status: "{{ steps.reserve.status }}", checked: "{{ has(steps.check) }}"}
          - return: {lines: "{{ steps.each.results }}"}
    """
    run = start(team, plan, lines=["a", "b"])
    assert team.item(team.ana, run)["stepId"] == "each.1.check"
    eventually(lambda: len(team.read(run)["waiting"]) == 1)
    deployment.worker.stop(signal.SIGKILL)
    deployment.start_worker()
    team.approve(run)
    assert team.ended(run)["output"] == {
        "lines": [{"line": "a", "status": 204, "checked": False}, {"line": "b", "status": 204, "checked": True}]
    }
    assert {path: len(calls) for path, calls in receiver.received.items()} == {"lines/a": 1, "lines/b": 1}


def test_an_answer_after_the_timeout_is_fenced(team):
    run = start(team, "steps: [{id: approve, requestApproval: {assignee: ana, summary: Well}, timeout: PT1S}]")
    assert team.ended(run)["error"]["code"] == "timed_out"
    assert refusal(team.decide(run)) == (410, "step.fenced")


def test_a_timeout_cancels_the_child_run_and_its_handler_goes_on(team):
    publish(team, "steps: [{wait: P1D}]", "child")
    run = start(team, "steps: [{callPlan: {plan: child}, timeout: PT1S, on: {timed_out: [{return: {late: true}}]}}]")
    assert team.ended(run)["output"] == {"late": True}
    assert [child["status"] for child in team.all_of("/api/runs", plan="child")] == ["cancelled"]


def test_child_runs_that_wait_for_a_person_hold_up_no_other(team):
    publish(team, "input: {n: integer}\nsteps: [{requestApproval: {assignee: ana, summary: Well}}]", "child")
    start(
        team,
        'steps: [{forEach: [1, 2, 3], maxConcurrency: 1, do: [{callPlan: {plan: child}, with: {n: "{{ item }}"}}]}]',
    )
    assert eventually(lambda: len(ok(team.ana.get("/api/inbox"))["items"]) == 3)


def test_a_notice_goes_to_the_members_own_channel(team, receiver):
    team.admin.member("bo", channels=[receiver.hook("bo")])
    run = start(team, 'steps: [{notify: {to: [bo, ana], text: "{{ 1 + 1 }} are ready"}}]')
    [notice] = receiver.wait_for("bo")
    assert (notice.json["type"], notice.json["text"]) == ("member.notified", "2 are ready")
    assert team.ended(run)["status"] == "succeeded"


def test_a_notice_links_to_the_run_only_for_a_member_who_may_read_it(team, receiver):
    for name in ("bo", "cy"):
        team.admin.member(name, channels=[receiver.hook(name)])
    run = start(team, "visibleTo: {members: [cy]}\nsteps: [{notify: {to: [bo, cy], text: Ready}}]")
    assert [receiver.wait_for(name)[0].json["link"] for name in ("bo", "cy")] == [None, f"{team.admin.url}/runs/{run}"]


def test_a_notice_to_nobody_fails(team):
    assert (
        team.ended(start(team, "steps: [{notify: {to: nobody, text: Hi}}]"))["error"]["code"]
        == "notify.member_unresolved"
    )


def test_a_scopes_delivery_is_retried_by_default(team, receiver):
    ok(team.admin.put("/api/scopes/ops", json={"channels": [receiver.hook("ops", 500)]}))
    assert team.ended(start(team, "steps: [{sendMessage: {scope: ops, text: Hi}}]"))["status"] == "succeeded"
    assert len(receiver.received["ops"]) == 2


NAMES = """
    name: p
    steps:
      - requestApproval: {assignee: On-Call, summary: Well}
      - notify: {to: [anna], text: Hi}
      - sendMessage: {scope: sales, text: Hi}
      - httpRequest: {connection: erp, path: /}
      - callTool: {tool: crm.find}
"""


def test_publishing_warns_of_the_names_that_the_server_lacks(team):
    warnings = publish(team, NAMES)["warnings"]
    assert [(found["line"], found["message"]) for found in warnings] == [
        (6, 'there is no member "anna"'),
        (7, 'there is no scope "sales"'),
        (8, 'there is no connection "erp"'),
        (9, 'there is no tool "crm.find"'),
    ]


def test_validate_warns_only_of_the_kinds_that_it_was_given(team, tmp_path):
    (tmp_path / "p.yaml").write_text(source(NAMES))
    (tmp_path / "team.yaml").write_text("kind: Member\nid: ana\naliases: [on-call]\n")
    done = team.admin.cli("validate", tmp_path)
    assert (done.returncode, done.stdout.count("warning name.unknown")) == (0, 1)
    assert 'did you mean "ana"' in done.stdout


def test_a_dry_run_warns_and_changes_nothing(team, tmp_path):
    (tmp_path / "p.yaml").write_text(source(NAMES) + "---\nkind: Scope\nid: sales\n")
    done = team.admin.cli("apply", "--dry-run", tmp_path)
    assert (done.returncode, done.stdout.count("warning name.unknown")) == (0, 2)
    assert "would create plan p" in done.stdout
    assert [team.admin.get(path).status_code for path in ("/api/plans/p", "/api/scopes/sales")] == [404, 404]
    assert team.admin.cli("apply", tmp_path).stdout.count("warning name.unknown") == 3


def test_apply_names_the_callers_that_still_pin_an_older_version(team, tmp_path):
    publish(team, "steps: [{wait: PT1S}]", "child")
    for caller in ("left", "taken"):
        publish(team, "steps: [{callPlan: {plan: child}}]", caller)
    (tmp_path / "child.yaml").write_text(source("steps: [{wait: PT2S}]"))
    (tmp_path / "taken.yaml").write_text(source("steps: [{callPlan: {plan: child}}]"))
    lines = team.admin.cli("apply", tmp_path).stdout.splitlines()
    assert lines == ["plan child: version 2", "  left still calls version 1 of child", "plan taken: version 2"]
