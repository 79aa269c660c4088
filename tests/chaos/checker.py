"""Compares what the clients were told with what MongoDB, Temporal, the model's provider and the bank have."""

from dataclasses import dataclass

from tests.chaos import board, outside_checks, rollbacks, run_checks, shipments, state_checks
from tests.chaos.bank import Call
from tests.chaos.faults import Fault
from tests.chaos.histories import History
from tests.chaos.ledger import Ledger
from tests.chaos.records import Records


@dataclass
class Evidence:
    faults: list[Fault]
    ledger: Ledger
    records: Records
    histories: dict[str, History]
    prompts: list[str]
    calls: list[Call]
    shipment_calls: list[Call]
    tool_calls: list[tuple[str, str]]


def nothing_else_went_wrong(evidence):
    return evidence.ledger.surprises


CHECKS = [
    run_checks.every_accepted_run_ends,
    run_checks.no_run_is_lost_to_a_fault,
    run_checks.every_acknowledged_answer_is_there,
    run_checks.one_winner_a_step,
    board.nobody_is_counted_twice_or_without_a_seat,
    board.every_vote_counts_as_its_sender_was_told,
    run_checks.each_message_once,
    state_checks.every_acknowledged_write_is_there_once,
    state_checks.each_wake_ends_once,
    state_checks.every_acknowledged_turn_is_there,
    state_checks.no_model_call_is_repeated,
    outside_checks.no_unsafe_call_is_repeated,
    outside_checks.no_call_is_lost,
    outside_checks.every_call_has_a_stored_step,
    outside_checks.each_delivery_is_written_once,
    outside_checks.no_two_claims_overlap,
    shipments.resumed_and_undone_effects_add_up,
    shipments.resumed_runs_end_with_their_one_approval,
    rollbacks.only_approved_tool_calls_run_and_only_once,
    run_checks.nothing_is_left_over,
    run_checks.mongodb_agrees_with_the_histories,
    nothing_else_went_wrong,
]


def breaches(evidence):
    """What each check that fails has found, by the check's name."""
    return {check.__name__: found for check in CHECKS if (found := list(check(evidence)))}
