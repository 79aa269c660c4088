"""Answers and changes that wait for a worker. They are all sent at once, because each waits ten seconds."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from tests.approvals.support import Office, asking
from tests.support.deployment import eventually, ok, refusal


@pytest.fixture(scope="module")
def waited(deployment):
    office = Office(deployment.new_tenant())
    office.publish(asking(assignee="ana"))
    runs = SimpleNamespace(**{name: office.open(None) for name in ("twice", "cancelled", "moved", "kept", "delegated")})
    runs.unnoted = office.open(None)
    office.away("ana", "dee")
    first = [
        lambda: office.decide(runs.twice),
        lambda: office.decide(runs.cancelled),
        lambda: office.reassign(runs.moved, "ben"),
        lambda: office.decide(runs.kept),
        lambda: office.decide(runs.unnoted),
        lambda: office.decide(runs.delegated, by=office.dee),
    ]
    second = [lambda: office.decide(runs.moved), lambda: office.reassign(runs.kept, "ben")]
    deployment.worker.stop(signal.SIGKILL)
    try:
        with ThreadPoolExecutor(12) as pool:
            sent = [pool.submit(send) for send in first]
            time.sleep(2)
            sent += [pool.submit(send) for send in second]
            # As if the API had died between signalling the first answer and noting it.
            noted, steps = {"runId": runs.unnoted, "pending.0": {"$exists": True}}, deployment.mongo.steps
            eventually(lambda: steps.update_one(noted, {"$unset": {"pending": True}}).modified_count)
            sent.append(pool.submit(office.decide, runs.unnoted, decision="rejected"))
            eventually(lambda: steps.find_one(noted))
            runs.repeated = office.decide(runs.unnoted)
        assert {one.result().status_code for one in sent} == {202}
        runs.opposite = office.decide(runs.twice, decision="rejected")
        ok(office.admin.post(f"/api/runs/{runs.cancelled}/cancel"))
        ok(office.ana.delete("/api/members/ana/away"))
    finally:
        deployment.worker = deployment.start_worker()
    return office, runs


def test_a_second_and_different_answer_is_refused_and_not_called_stored(waited):
    office, runs = waited
    assert refusal(runs.opposite) == (409, "step.conflict")
    assert office.output(runs.twice) == {"actor": "ana"}


def test_an_answer_that_was_signalled_but_never_noted_is_not_refused_when_it_is_repeated(waited):
    office, runs = waited
    assert runs.repeated.status_code == 202
    assert office.output(runs.unnoted) == {"actor": "ana"}


def test_a_stored_answer_whose_run_is_cancelled_leaves_events(waited):
    office, runs = waited
    told = [
        (event["type"], event["code"]) for event in office.events(runs.cancelled) if event["type"].startswith("ans")
    ]
    assert told == [("answer.pending", None), ("answer.refused", "step.fenced")]


def test_a_reassignment_and_an_answer_count_in_the_order_in_which_they_were_sent(waited):
    office, runs = waited
    assert eventually(lambda: office.of_type(runs.moved, "signal.refused"))[0]["actor"]["id"] == "ana"
    assert office.inbox(office.ben) == [runs.moved]
    assert office.output(runs.kept) == {"actor": "ana"}


def test_a_delegates_stored_answer_counts_though_the_member_has_come_back_since(waited):
    office, runs = waited
    assert office.output(runs.delegated) == {"actor": "dee"}
