"""The promises about HTTP calls, hooks and claims. Each check yields a line for every breach that it finds."""

from collections import defaultdict
from itertools import pairwise

from tests.chaos import plans


def _http_steps(evidence):
    """Each stored HTTP step, whether it is safe to repeat, and the calls that the bank carried out for it."""
    carried_out = defaultdict(list)
    for call in evidence.calls:
        if call.receipt is not None:
            carried_out[call.run_id, call.step_id].append(call)
    for place, step in evidence.records.steps.items():
        if connection := plans.CONNECTION_OF.get(step["plan"]):
            yield step, connection == "idempotent", carried_out[place]


def no_unsafe_call_is_repeated(evidence):
    """And a call that is repeated keeps its idempotency key, which no other step has."""
    for step, is_safe, calls in _http_steps(evidence):
        if len(calls) > 1 and not is_safe:
            yield f"{step['runId']} {step['stepId']} was carried out at {[str(call.at) for call in calls]}"
    keys, steps = defaultdict(set), defaultdict(set)
    for call in evidence.calls:
        keys[call.run_id, call.step_id].add(call.key)
        steps[call.key].add((call.run_id, call.step_id))
    yield from (f"{' '.join(step)} sent the keys {sent}" for step, sent in keys.items() if len(sent) > 1)
    yield from (f"the key {key} was sent by {senders}" for key, senders in steps.items() if len(senders) > 1 or not key)


def no_call_is_lost(evidence):
    """A step completes only if its call was carried out, and fails only if an unsafe call was cut off."""
    records = evidence.records
    for step, is_safe, calls in _http_steps(evidence):
        run, name = records.runs[step["runId"]], f"{step['runId']} {step['stepId']}"
        if step.get("port") == "completed" and not calls:
            yield f"{name} completed, but its call was never carried out"
        if step.get("port") == "failed":
            ends = (event for event in records.events(run["_id"]) if event["type"] == "step.completed")
            codes = [event.get("code") for event in ends if event["stepId"] == step["stepId"]]
            if is_safe or codes != ["http.interrupted"]:
                yield f"{name} failed with {codes}"
        gives_the_output = run["status"] == "succeeded" and step["stepId"] == plans.CHAIN[-1]
        if gives_the_output and run["output"]["receipt"] not in [call.receipt for call in calls]:
            yield f"{name} gave {run['output']}, which the bank never answered it with"
    for run_id, run in records.runs.items():
        for step_id in plans.calls_of(run["plan"]) if run["status"] == "succeeded" else ():
            if records.steps.get((run_id, step_id), {}).get("port") != "completed":
                yield f"{run_id} succeeded without completing {step_id}"


def every_call_has_a_stored_step(evidence):
    for call in evidence.calls:
        step = evidence.records.steps.get((call.run_id, call.step_id))
        if not step or step["createdAt"] > call.at:
            yield f"{call.run_id} {call.step_id} made a call at {call.at}, when no such step was stored"


def each_delivery_is_written_once(evidence):
    written = defaultdict(list)
    for event in evidence.records.state_events.values():
        if event["actor"]["type"] == "hook":
            written[event["value"]["id"]].append(event)
    for delivery in evidence.ledger.deliveries:
        events = written.pop(delivery.body["id"], [])
        stored = [(event["path"], event["value"], {event["_id"]}) for event in events]
        if stored != [(delivery.path, delivery.body, delivery.event_ids)]:
            yield f"{delivery.body} was acknowledged as {delivery.event_ids}, and is stored as {stored}"
    yield from (f"the delivery {name} was written, but never acknowledged" for name in written)


def no_two_claims_overlap(evidence):
    by_step = defaultdict(list)
    for claim in sorted(evidence.ledger.claims, key=lambda claim: claim.since):
        by_step[claim.run_id, claim.step_id].append(claim)
    for step, claims in by_step.items():
        for first, second in pairwise(claims):
            if second.since < first.until:
                yield f"{' '.join(step)} was claimed at {second.since}, while it was held until {first.until}"
