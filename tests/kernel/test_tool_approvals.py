"""The kernel's part in an agent's tool calls, as an offline test scripts them."""

import pytest

from loopplan.cli.offline.runner import BadScript
from tests.support.steps import outcome, simulate

ASKS = {"toolCalls": [{"tool": "ops.rollback"}, {"tool": "ops.restart"}], "output": {"text": "Done."}}


def test_the_timeout_of_an_agents_step_withdraws_its_undecided_approvals():
    answers = {"fix": ASKS, "fix:1": {"decision": "approved"}}
    ran = simulate("steps: [{id: fix, runAgent: {agent: operator}, timeout: PT1H}]", answers)
    assert (outcome(ran), ran.steps["fix:1"].port, ran.steps["fix:2"].status) == ("timed_out", "approved", "fenced")


def test_an_agent_whose_calls_are_decided_queues_for_a_place_in_its_loop():
    written = """
        steps:
          - id: each
            forEach: [a, b]
            maxConcurrency: 1
            do: [{id: fix, runAgent: {agent: operator}}]
    """
    decided = {"decision": "approved", "after": "PT1M"}
    slow = {"output": {}, "after": "PT1H"}
    ran = simulate(written, {"each.0.fix": ASKS, "each.1.fix": slow, "fix:1": decided, "fix:2": decided})
    minutes = {step_id: (seen.at - ran.began).total_seconds() / 60 for step_id, seen in ran.steps.items()}
    assert (outcome(ran), minutes["each.0.fix:2"], minutes["each.0.fix"]) == ({}, 1, 60)


def test_only_an_agents_step_takes_tool_calls():
    with pytest.raises(BadScript, match="runs no agent"):
        simulate("steps: [{id: ask, callModel: {prompt: Well}}]", {"ask": ASKS})
