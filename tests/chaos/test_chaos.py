"""A short trial, and proof that each check can fail."""

import copy
from pathlib import Path

import pytest

from tests.chaos.checker import breaches
from tests.chaos.cluster import WORKERS
from tests.chaos.errands import COUNTER
from tests.chaos.faults import Fault, schedule
from tests.chaos.trial import hold_trial

SEED = 6
"""Among its first 20 runs, some starts are repeated, and none that calls a model is cancelled."""
PATIENCE = 240
KILL_IN_A_MODEL_CALL = Fault("kill", WORKERS, 0, aim_seconds=60)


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
    assert (len(evidence.faults), len(ledger.starts)) == (5, 40)
    assert ledger.answers and ledger.writes and ledger.turns and evidence.prompts


def test_the_checker_fails_when_guards_are_taken_out(tmp_path):
    unguarded = Path(__file__).with_name("unguarded.py")
    found = breaches(hold_trial(tmp_path, SEED, 20, [KILL_IN_A_MODEL_CALL], PATIENCE, unguarded))
    assert found.keys() == {
        "no_model_call_is_repeated",
        "one_winner_a_step",
        "every_acknowledged_answer_is_there",
        "nothing_is_left_over",
        "every_accepted_run_ends",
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


def test_a_seed_gives_the_same_faults_and_they_reach_every_process():
    faults = schedule(SEED, 10)
    assert faults == schedule(SEED, 10) != schedule(SEED + 1, 10)
    assert len({name for fault in faults for name in fault.targets}) == 6
