"""The commands that need no server."""

import json
from pathlib import Path

import jsonschema
import pytest

from loopplan.language.source import read_one
from tests.support.deployment import loopplan

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def starter(tmp_path):
    assert loopplan("init", tmp_path).returncode == 0
    return tmp_path


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


def test_every_example_is_sound_and_passes_its_tests():
    assert json.loads(loopplan("validate", EXAMPLES, "--json").stdout) == {"diagnostics": []}
    done = loopplan("test", EXAMPLES)
    assert (done.returncode, done.stdout.endswith(" passed, 0 failed\n")) == (0, True), done.stdout


def test_init_writes_a_folder_that_passes_and_never_overwrites(starter):
    assert loopplan("test", starter).stdout.endswith("tell.failed (no handler)\n2 passed, 0 failed\n")
    (starter / "team.yaml").write_text("mine")
    assert "file.exists" in loopplan("init", starter).stderr
    assert (starter / "team.yaml").read_text() == "mine"


def test_the_ports_that_no_case_reached_are_named():
    assert "ports: 7 of 9; not reached: keep.failed, cool_off.failed" in loopplan("test", EXAMPLES / "release").stdout


def test_validate_shows_the_line_with_a_caret_under_wide_characters_too(starter):
    edit(starter / "expense.yaml", "  what: string", '  what: {description: 财务, type: string, requried: "\\e[2J"}')
    done = loopplan("validate", "expense.yaml", cwd=starter)
    assert done.returncode == 1
    assert done.stdout.splitlines() == [
        'expense.yaml:6:41 error field.unknown: "requried" is not a key here',
        '     6 |   what: {description: 财务, type: string, requried: "\\e[2J"}',
        "       |                                           ^",
        '  hint: did you mean "required"?',
    ]


def test_a_file_that_is_missing_empty_or_of_another_kind_is_named(tmp_path):
    (tmp_path / "empty.yaml").touch()
    (tmp_path / "other.yaml").write_text("kind: Membre\n")
    assert "file.unreadable" in loopplan("validate", tmp_path / "none.yaml").stderr
    found = json.loads(loopplan("validate", tmp_path, "--json").stdout)["diagnostics"]
    assert [(Path(d["file"]).name, d["code"], d["hint"]) for d in found] == [
        ("empty.yaml", "field.invalid", None),
        ("other.yaml", "field.invalid", 'did you mean "Member"?'),
    ]


def test_a_failing_case_prints_what_differed_and_the_path_it_took(starter):
    edit(starter / "expense.test.yaml", "decision: approved", "decision: rejected")
    edit(starter / "expense.test.yaml", "{tell: never}", "{tel: never}")
    done = loopplan("test", starter)
    assert done.returncode == 1
    for told in (
        'status: expected "succeeded", got "failed"',
        "approve -> rejected (after 1 day",
        'did you mean "tell"?',
    ):
        assert told in done.stdout
    assert done.stdout.endswith("0 passed, 2 failed\n")


def test_a_call_is_type_checked_against_the_plan_beside_it(tmp_path):
    for name in ("purchase.yaml", "chased-approval.yaml"):
        (tmp_path / name).write_text((EXAMPLES / "escalation" / name).read_text())
    edit(tmp_path / "purchase.yaml", "sign_off.decidedBy", "sign_off.decider")
    assert "ref.unknown" in loopplan("validate", tmp_path / "purchase.yaml").stdout


def test_the_schema_accepts_a_plan_and_refuses_a_typo(starter):
    validator = jsonschema.Draft202012Validator(json.loads(loopplan("schema").stdout))
    text = (starter / "expense.yaml").read_bytes()
    assert validator.is_valid(read_one(text).value)
    assert not validator.is_valid(read_one(text.replace(b"summary:", b"sumary:")).value)


def test_graph_draws_every_route(starter):
    lines = loopplan("graph", starter / "expense.yaml").stdout.splitlines()
    assert lines[:3] == ["flowchart TD", "  start((start)) --> n0", '  n0["approve<br/>requestApproval"]']
    assert '  n0 -->|"rejected"| n1' in lines
    assert sum("|" in line for line in lines) == 3
    edit(starter / "expense.yaml", "kind: PlanVersion", "kind: planVersion")
    assert 'did you mean "PlanVersion"?' in loopplan("graph", starter / "expense.yaml").stdout


def test_a_list_of_steps_is_tested_in_its_authors_terms(tmp_path):
    (tmp_path / "p.yaml").write_text(
        "apiVersion: loop.plan/v1\nkind: PlanVersion\nsteps:\n"
        "  - {if: 'false', fail: never}\n"
        "  - {id: ask, requestApproval: {assignee: admin, summary: Well}, timeout: P1D}\n"
    )
    (tmp_path / "team.yaml").write_text("kind: Member\nid: ana\n")
    (tmp_path / "p.test.yaml").write_text(
        "kind: PlanTest\nplan: p.yaml\ndirectory: team.yaml\ncases:\n"
        "  - {name: late, expect: {steps: {ask: timed_out}}}\n"
        "  - {name: wrong, expect: {steps: {ask: fenced}}}\n"
    )
    printed = loopplan("test", tmp_path).stdout
    assert "ok   late" in printed
    assert 'ask: expected "fenced", got "timed_out"' in printed
    assert "fail_1 (line 4) -> skipped" in printed
    assert "2 of 6; not reached: fail (line 4).taken, ask.approved, ask.rejected (no handler), ask.failed" in printed
    # Every tenant has the member `admin`.
    assert loopplan("validate", tmp_path).stdout == "ok: 3 documents\n"
