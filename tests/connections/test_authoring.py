"""What the compiler says about the two nodes, and how they are tested with no server."""

import json

import pytest

from tests.connections.support import calling, using
from tests.support.deployment import loopplan
from tests.support.plans import COUNT, compiled, literal, ref

MISTAKES = {
    "host in path": (calling("https://example.com/x"), "cannot name a host"),
    "host without scheme": (calling("//example.com/x"), "cannot name a host"),
    "dots in path": (calling("/a/%2e%2e/b"), "segment"),
    "fragment": (calling("/a#b"), "fragment"),
    "unknown placeholder": (calling("/{{ input.nothing }}"), "nothing"),
    "unknown method": (calling(method="FETCH"), "GET"),
    "body of a get": (calling(json=literal({})), "has no body"),
    "two bodies": (calling(method="POST", json=literal({}), form=literal({})), "one body"),
    "host header": (calling(headers=literal({"Host": "a"})), "cannot set the header"),
    "key header": (calling(headers=literal({"idempotency-key": "a"})), "cannot set the header"),
    "nested query": (calling(query=literal({"a": {"b": 1}})), "must be text"),
    "query that is text": (calling(query=literal("a=1")), "object"),
    "no attempts": (calling(retry={"maxAttempts": 0, "backoff": "PT1S"}), "1"),
    "shrinking pauses": (calling(retry={"maxAttempts": 2, "backoff": "PT1S", "factor": 0.5}), "1"),
    "tool without server": (using("reserve"), "SERVER.TOOL"),
    "arguments that are a list": (using("a.b", arguments=literal([1])), "object"),
    "unknown argument": (using("a.b", arguments=ref("input.nothing")), "nothing"),
}


@pytest.mark.parametrize(("written", "problem"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_is_found_when_the_plan_is_compiled(written, problem):
    result = compiled(written)
    assert result.plan is None
    assert problem in " ".join(f"{found.message} {found.hint}" for found in result.diagnostics)


def test_a_field_that_output_does_not_declare_cannot_be_read():
    written = calling(output={"id": COUNT})
    written["graph"]["edges"][0]["bindings"]["response"] = ref("output.body.buyer")
    assert [found.code for found in compiled(written).diagnostics] == ["ref.unknown"]


def run_offline(folder, written, *cases):
    (folder / "plan.json").write_text(json.dumps(written))
    cases = [
        {"name": f"case {number}", "steps": {"call": answer}, "expect": expect}
        for number, (answer, expect) in enumerate(cases)
    ]
    (folder / "plan.test.json").write_text(json.dumps({"kind": "PlanTest", "plan": "plan.json", "cases": cases}))
    return loopplan("test", folder)


def test_a_request_is_mocked_offline(tmp_path):
    expected = {"response": {"status": 200, "headers": {}, "body": {"id": 7}}}
    done = run_offline(
        tmp_path,
        calling(output={"id": COUNT}),
        ({"output": {"body": {"id": 7}}}, {"output": expected}),
        ({"error": {"code": "http.status"}}, {"status": "failed", "steps": {"call": {"port": "failed"}}}),
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_tool_is_mocked_offline(tmp_path):
    done = run_offline(
        tmp_path,
        using("warehouse.reserve", {"reserved": COUNT}),
        ({"output": {"reserved": 2}}, {"output": {"text": "", "reserved": 2}}),
        ({"error": {"code": "tool.failed"}}, {"status": "failed"}),
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_mock_that_does_not_fit_output_fails_its_case(tmp_path):
    mock = {"output": {"body": {"id": "seven"}}}
    assert run_offline(tmp_path, calling(output={"id": COUNT}), (mock, {"status": "succeeded"})).returncode == 1
