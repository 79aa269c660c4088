"""What MongoDB holds, read straight from its collections and not through the product."""

import json
from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime

from tests.chaos import shipments


@dataclass
class Records:
    runs: dict[str, dict]
    steps: dict[tuple[str, str], dict]
    batches: dict[str, list[dict]]
    """Each run's events, as they were stored together."""
    messages: dict[str, list[dict]]
    state_events: dict[str, dict]
    entries: dict[str, dict]
    wakes: list[dict]
    turns: dict[str, list[dict]]
    held: list[str]
    shipments: dict[str, dict]
    """The runs that are resumed. They have checks of their own, and are not among `runs`."""
    with_unknown_calls: set[str]

    def events(self, run_id):
        return [event for batch in self.batches[run_id] for event in batch["items"]]


def read_records(db):
    batches, messages = defaultdict(list), defaultdict(list)
    for batch in sorted(_decoded(db.run_events.find(), "items"), key=_place):
        batches[batch["runId"]].append(batch)
    for message in db.messages.find():
        messages[message["runId"]].append(message)
    runs = {run["_id"]: run for run in _decoded(db.runs.find(), "output", "state")}
    unknown = {"ifInterrupted": {"$exists": True}, "$or": [{"result": None}, {"result": {"$regex": "interrupted"}}]}
    return Records(
        shipments={name: run for name, run in runs.items() if run["plan"] == shipments.PLAN},
        with_unknown_calls=set(db.attempts.distinct("job.runId", unknown)),
        runs={name: run for name, run in runs.items() if run["plan"] != shipments.PLAN},
        steps={(step["runId"], step["stepId"]): step for step in db.steps.find({"replaced": None})},
        batches=batches,
        messages=messages,
        state_events={event["_id"]: event for event in _decoded(db.state_events.find(), "value")},
        entries={entry["path"]: entry for entry in _decoded(db.state_entries.find(), "value")},
        wakes=list(db.wakes.find()),
        turns={text["_id"]: text["turns"] for text in _decoded(db.dialogue_texts.find(), "turns")},
        held=still_held(db),
    )


def still_held(db):
    """Leases that have not run out, and what an outbox still owes."""
    now = datetime.now(UTC)
    slots = [lease for tenant in db.leases.find() for lease in tenant["held"] if lease["until"] > now]
    return [
        *(f"a slot for {lease['subject']}" for lease in slots),
        *(f"the lane {lease['_id']}" for lease in db.wake_leases.find({"until": {"$gt": now}})),
        *(f"the outbox entry of {run['_id']}" for run in db.runs.find({"due": {"$exists": True}}, ["_id"])),
        *(f"the awaited write at {write['path']}" for write in db.awaited_writes.find()),
    ]


def at_rest(db):
    open_wake = {"status": {"$in": ["pending", "started"]}}
    return not (db.wakes.find_one(open_wake) or db.runs.find_one({"status": "running"}) or still_held(db))


def _decoded(documents, *names):
    return (
        document | {name: json.loads(document[name]) for name in names if name in document} for document in documents
    )


def _place(batch):
    """A commit without events ends at the same number as whatever came before it."""
    number = batch["_id"].split(" ")[1]
    return batch["runId"], batch["last"], not batch["items"], int(number) if number.isdigit() else 0
