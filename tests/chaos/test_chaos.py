"""A short trial, and proof that each check can fail."""

import copy
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pytest

from tests.chaos import rollbacks
from tests.chaos.checker import breaches
from tests.chaos.cluster import WORKERS
from tests.chaos.errands import COUNTER
from tests.chaos.faults import Fault, schedule
from tests.chaos.trial import hold_trial

SEED = 6
"""Among its first 30 runs, some starts and deliveries are repeated, and none that calls a model is cancelled."""
PATIENCE = 240
KILL_IN_CALLS = Fault("kill", WORKERS, 0, aim_seconds=60)


@pytest.fixture(scope="module")
def evidence(tmp_path_factory):
    faults = [
        Fault("kill", ("worker 1", "API 1"), 0),
        Fault("pause", ("MongoDB",), 1),
        Fault("kill", ("Temporal",), 0),
        Fault("pause", ("worker 2",), 1),
        Fault("kill", ("MongoDB",), 0),
    ]
    return hold_trial(tmp_path_factory.mktemp("chaos"), SEED, 40, faults, PATIENCE)


def test_the_promises_hold_through_a_few_faults(evidence):
    assert breaches(evidence) == {}
    ledger = evidence.ledger
    assert (len(evidence.faults), len(ledger.starts)) == (5, 43)
    assert ledger.answers and ledger.writes and ledger.turns and evidence.prompts
    assert ledger.deliveries and ledger.claims and evidence.calls and ledger.votes and evidence.shipment_calls
    assert evidence.tool_calls


def test_the_replay_sees_the_commits_that_a_stretch_makes(evidence):
    run_id = paid(evidence).run_id
    stored = [batch for batch in evidence.records.batches[run_id] if "receipt" in batch]
    assert any("turn" in batch for batches in evidence.records.batches.values() for batch in batches)
    assert [commit.number for commit in evidence.histories[run_id].commits] == list(range(len(stored)))


@pytest.mark.slow
def test_the_checker_fails_when_guards_are_taken_out(tmp_path):
    unguarded = Path(__file__).with_name("unguarded.py")
    found = breaches(hold_trial(tmp_path, SEED, 30, [KILL_IN_CALLS], PATIENCE, unguarded))
    # A shipment's payment is repeated too, but only if the kill happens to catch one in flight.
    assert found.keys() - {"resumed_and_undone_effects_add_up"} == {
        "no_model_call_is_repeated",
        "one_winner_a_step",
        "every_acknowledged_answer_is_there",
        "nothing_is_left_over",
        "every_accepted_run_ends",
        "no_unsafe_call_is_repeated",
        "each_delivery_is_written_once",
    }


def broadcast(records):
    return next(run for run in records.runs.values() if (run["plan"], run["status"]) == ("broadcast", "succeeded"))


def post_a_message_twice(records):
    messages = records.messages[broadcast(records)["_id"]]
    messages.append(messages[0])


def lose_a_message(records):
    records.messages[broadcast(records)["_id"]].pop()


def leave_a_run_running(records):
    broadcast(records)["status"] = "running"


def fail_a_run(records):
    broadcast(records).update(status="failed", error={"code": "run.diverged"})


def store_another_port(records):
    records.events(broadcast(records)["_id"])[-2]["port"] = "failed"


def store_another_output(records):
    broadcast(records)["output"] = {"count": 0}


def lose_a_write(records):
    del records.state_events[records.entries[COUNTER]["eventId"]]


def lose_a_wake(records):
    records.wakes.pop()


def lose_the_turns(records):
    records.turns.clear()


def keep_a_lease(records):
    records.held.append("a slot")


@pytest.mark.parametrize(
    ("damage", "check"),
    [
        (post_a_message_twice, "each_message_once"),
        (lose_a_message, "each_message_once"),
        (leave_a_run_running, "every_accepted_run_ends"),
        (fail_a_run, "no_run_is_lost_to_a_fault"),
        (store_another_port, "mongodb_agrees_with_the_histories"),
        (store_another_output, "mongodb_agrees_with_the_histories"),
        (lose_a_write, "every_acknowledged_write_is_there_once"),
        (lose_a_wake, "each_wake_ends_once"),
        (lose_the_turns, "every_acknowledged_turn_is_there"),
        (keep_a_lease, "nothing_is_left_over"),
    ],
)
def test_the_checker_fails_when_the_records_are_damaged(evidence, damage, check):
    damaged = copy.deepcopy(evidence)
    damage(damaged.records)
    assert check in breaches(damaged)


def paid(evidence, plan="chain"):
    """The last call that the bank carried out for a run which succeeded."""
    runs = {name for name, run in evidence.records.runs.items() if (run["plan"], run["status"]) == (plan, "succeeded")}
    return next(call for call in reversed(evidence.calls) if call.run_id in runs and call.receipt is not None)


def repeat_an_unsafe_call(evidence):
    evidence.calls.append(paid(evidence))


def repeat_a_safe_call_under_another_key(evidence):
    evidence.calls.append(replace(paid(evidence, "safe-chain"), key="another"))


def lose_a_call(evidence):
    evidence.calls.remove(paid(evidence))


def answer_with_another_receipt(evidence):
    paid(evidence).receipt = -1


def fail_a_call(evidence, plan, code):
    call = paid(evidence, plan)
    evidence.records.steps[call.run_id, call.step_id]["port"] = "failed"
    for event in evidence.records.events(call.run_id):
        event["code"] = code


def fail_an_unsafe_call_with_another_code(evidence):
    fail_a_call(evidence, "chain", "http.status")


def interrupt_a_safe_call(evidence):
    fail_a_call(evidence, "safe-chain", "http.interrupted")


def call_for_no_step(evidence):
    evidence.calls.append(replace(paid(evidence), step_id="never"))


def call_before_the_step_is_stored(evidence):
    paid(evidence).at -= timedelta(hours=1)


def write_a_delivery_twice(evidence):
    events = evidence.records.state_events
    events["again"] = events[min(evidence.ledger.deliveries[0].event_ids)] | {"_id": "again"}


def lose_a_delivery(evidence):
    del evidence.records.state_events[min(evidence.ledger.deliveries[0].event_ids)]


def claim_a_step_that_is_held(evidence):
    claim = evidence.ledger.claims[0]
    evidence.ledger.claims.append(replace(claim, since=claim.until - timedelta(milliseconds=1)))


def store_another_port_in_a_stretch(evidence):
    batches = (batch for found in evidence.records.batches.values() for batch in found)
    ended = (batch for batch in batches if evidence.records.runs[batch["runId"]]["status"] == "succeeded")
    next(batch for batch in ended if "turn" in batch and batch["items"])["items"][0]["port"] = "another"


def a_counted_vote(evidence):
    batches = (batch["items"] for vote in evidence.ledger.votes for batch in evidence.records.batches[vote.run_id])
    return next((events, event) for events in batches for event in events if event["type"] == "answer.applied")


def count_a_vote_twice(evidence):
    events, vote = a_counted_vote(evidence)
    events.append(vote)


def count_a_refused_vote(evidence):
    _, counted = a_counted_vote(evidence)
    next(vote for vote in evidence.ledger.votes if vote.comment == counted["message"]).outcome = "forbidden"


def skip_a_refund(evidence):
    evidence.shipment_calls = [call for call in evidence.shipment_calls if call.step_id != "refund"]


def leave_a_shipment_failed(evidence):
    evidence.records.with_unknown_calls.clear()
    next(iter(evidence.records.shipments.values()))["status"] = "failed"


def repeat_a_tool_call(evidence):
    evidence.tool_calls.append(evidence.tool_calls[-1])


def roll_back_unasked(evidence):
    run_id = next(name for name, run in evidence.records.runs.items() if run["plan"] == rollbacks.PLAN)
    evidence.records.steps.pop((run_id, "fix:2"), None)
    evidence.tool_calls = list({*evidence.tool_calls, (run_id, "v41")})


@pytest.mark.parametrize(
    ("damage", "check"),
    [
        (repeat_a_tool_call, "only_approved_tool_calls_run_and_only_once"),
        (roll_back_unasked, "only_approved_tool_calls_run_and_only_once"),
        (count_a_vote_twice, "nobody_is_counted_twice_or_without_a_seat"),
        (count_a_refused_vote, "every_vote_counts_as_its_sender_was_told"),
        (skip_a_refund, "resumed_and_undone_effects_add_up"),
        (leave_a_shipment_failed, "resumed_runs_end_with_their_one_approval"),
        (repeat_an_unsafe_call, "no_unsafe_call_is_repeated"),
        (repeat_a_safe_call_under_another_key, "no_unsafe_call_is_repeated"),
        (lose_a_call, "no_call_is_lost"),
        (answer_with_another_receipt, "no_call_is_lost"),
        (fail_an_unsafe_call_with_another_code, "no_call_is_lost"),
        (interrupt_a_safe_call, "no_call_is_lost"),
        (call_for_no_step, "every_call_has_a_stored_step"),
        (call_before_the_step_is_stored, "every_call_has_a_stored_step"),
        (write_a_delivery_twice, "each_delivery_is_written_once"),
        (lose_a_delivery, "each_delivery_is_written_once"),
        (claim_a_step_that_is_held, "no_two_claims_overlap"),
        (store_another_port_in_a_stretch, "mongodb_agrees_with_the_histories"),
    ],
)
def test_the_checker_fails_when_calls_deliveries_or_claims_go_wrong(evidence, damage, check):
    damaged = copy.deepcopy(evidence)
    damage(damaged)
    assert check in breaches(damaged)


def test_a_seed_gives_the_same_faults_and_they_reach_every_process():
    faults = schedule(SEED, 10)
    assert faults == schedule(SEED, 10) != schedule(SEED + 1, 10)
    assert len({name for fault in faults for name in fault.targets}) == 6
