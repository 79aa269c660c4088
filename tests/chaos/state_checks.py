"""The promises about state, wakes, dialogue and models. Each check yields a line for every breach that it finds."""

from collections import Counter, defaultdict

from tests.chaos.errands import COUNTER

_RECEIPT = ("path", "version", "eventId", "seq")


def every_acknowledged_write_is_there_once(evidence):
    events, entries = evidence.records.state_events, evidence.records.entries
    for write in evidence.ledger.writes:
        for receipt in write.receipts:
            event = events.get(receipt["eventId"], {})
            if event.get("value") != write.value or any(event[name] != receipt[name] for name in _RECEIPT):
                yield f"the write that was acknowledged with {receipt} is not stored so"
    by_path, numbers = defaultdict(list), defaultdict(list)
    for event in sorted(events.values(), key=lambda event: event["seq"]):
        by_path[event["path"]].append(event)
        numbers[event["namespace"]].append(event["seq"])
    for path, told in Counter(write.path for write in evidence.ledger.writes).items():
        if len(by_path[path]) != told:
            yield f"{path} was written {len(by_path[path])} times for {told} acknowledged writes"
    for path, written in by_path.items():
        entry = entries.get(path, {})
        if written and (entry.get("version"), entry.get("value")) != (len(written), written[-1]["value"]):
            yield f"the entry at {path} is not its last event"
    yield from (f"`seq` has a gap in {name}" for name, seqs in numbers.items() if seqs != [*range(1, len(seqs) + 1)])
    if any(event["value"] != event["version"] for event in by_path[COUNTER]):
        yield "compare-and-set let an addition to the counter get lost"


def each_wake_ends_once(evidence):
    """In one result or one error entry, by one workflow or one run."""
    records, histories = evidence.records, evidence.histories
    wakes, ends = defaultdict(list), defaultdict(list)
    for wake in records.wakes:
        wakes[wake["eventId"]].append(wake)
    for event in records.state_events.values():
        if event["actor"]["type"] in ("agent", "trigger"):
            kind, event_id = event["path"].split("/")[-2:]
            ends[event_id].append(kind)
    for event_id, event in records.state_events.items():
        subscribed = "/requests/" in event["path"] or event["path"].startswith(("/orders/", "/payments/"))
        if len(wakes[event_id]) != subscribed:
            yield f"the write at {event['path']} has {len(wakes[event_id])} wakes"
    workflows = set()
    for wake in records.wakes:
        code = (wake["error"] or {}).get("code")
        if wake["mode"] == "trigger":
            sound = wake["status"] == "ready" and wake["runId"] in records.runs and not ends[wake["eventId"]]
        else:
            workflows.add(name := f"wake:{wake['subscriber']['id']}:{wake['eventId']}:1")
            ended = wake["status"], code, ends[wake["eventId"]], histories.get(name) and histories[name].status
            sound = ended in (
                ("ready", None, ["results"], "succeeded"),
                ("failed", "agent.interrupted", ["errors"], "failed"),
            )
        if not sound:
            yield f"the wake {wake['_id']} is {wake['status']} ({code}), with the entries {ends[wake['eventId']]}"
    others = histories.keys() - workflows - records.runs.keys()
    yield from (
        f"the workflow {name} has no record" for name in others if name.partition("/")[0] not in records.shipments
    )


def every_acknowledged_turn_is_there(evidence):
    """And each proposal that was confirmed is written once, with its own values, and no other request is."""
    records = evidence.records
    for turn in evidence.ledger.turns:
        number, stored = turn.told["turnCount"], records.turns.get(turn.session_id, [])
        told = {"text": turn.text, "response": turn.told["response"], "proposal": turn.told["proposal"]}
        if number > len(stored) or any(stored[number - 1][name] != value for name, value in told.items()):
            yield f"turn {number} of {turn.session_id} is not stored as it was told"
        if turn.result and turn.result["status"] == "ready":
            path = turn.result["submission"]["resultPath"]
            if records.entries.get(path, {}).get("value") != turn.result["output"]:
                yield f"the result that {turn.session_id} was given is not at {path}"
    confirmed = {turn.session_id: [turn.told["proposal"]["request"]] for turn in evidence.ledger.turns if turn.result}
    written = defaultdict(list)
    for event in records.state_events.values():
        if "/requests/dialogue_" in event["path"]:
            written[event["value"]["conversation_id"]].append({"product": event["value"]["product"]})
    for session in confirmed.keys() | written.keys():
        if confirmed.get(session) != written.get(session):
            yield f"{session} confirmed {confirmed.get(session)}, but {written.get(session)} was written"


def no_model_call_is_repeated(evidence):
    for prompt, times in Counter(evidence.prompts).items():
        if times > 1:
            yield f"the model was asked {times} times: …{prompt[-150:]}"
