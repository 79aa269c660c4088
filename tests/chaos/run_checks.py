"""The promises about runs. Each check yields a line for every breach that it finds in the evidence."""

from collections import Counter, defaultdict

from tests.chaos import plans

_TAKEN = {"applied", "replayed"}


def every_accepted_run_ends(evidence):
    runs = evidence.records.runs
    for start in evidence.ledger.starts:
        if len(start.run_ids) != 1 or not start.run_ids <= runs.keys():
            yield f"{start.key} was given the runs {sorted(start.run_ids)}, and not one that is stored"
            continue
        run = runs[min(start.run_ids)]
        if not start.end or (start.end["status"], start.end["output"]) != (run["status"], run.get("output")):
            yield f"{run['_id']} is {run['status']}, but its starter was told {start.end and start.end['status']}"
        if start.cancelled and run["status"] != "cancelled":
            yield f"{run['_id']} is {run['status']}, although it was said to be cancelled"
    started = {run_id for start in evidence.ledger.starts for run_id in start.run_ids}
    triggered = {wake["runId"] for wake in evidence.records.wakes}
    for run_id, run in runs.items():
        if run["status"] == "running":
            yield f"{run_id} has not ended"
        if not ("parent" in run or run_id in started or run_id in triggered):
            yield f"nobody was told of {run_id}"


def no_run_is_lost_to_a_fault(evidence):
    """A run fails or is cancelled only for a reason that the load gave it, or because an unsafe call was cut off."""
    records = evidence.records
    asked = {run_id for start in evidence.ledger.starts if start.cancel for run_id in start.run_ids}
    rejected = {run_id for (run_id, _), step in records.steps.items() if step.get("port") == "rejected"}
    for run_id, run in records.runs.items():
        if not (error := run.get("error")):
            continue
        cause, parent = (error.get("cause") or {}).get("code"), run.get("parent")
        if error["code"] == "run.cancelled":
            excused = (
                records.steps[parent["runId"], parent["stepId"]]["status"] == "fenced" if parent else run_id in asked
            )
        elif error["code"] == "refused" or cause == "join.unsatisfiable":
            excused = run_id in rejected
        else:
            excused = cause in ("agent.interrupted", "http.interrupted")
        if not excused:
            yield f"{run_id} is {run['status']}: {error}"


def every_acknowledged_answer_is_there(evidence):
    for answer in evidence.ledger.answers:
        step = evidence.records.steps.get((answer.run_id, answer.step_id), {})
        accepted = step.get("answer") or {}
        if accepted.get("fingerprint", {}).get("key") == answer.body["idempotencyKey"]:
            fitting = _TAKEN
            if (step["port"], accepted["comment"]) != (
                answer.body.get("decision", "completed"),
                answer.body.get("comment"),
            ):
                yield f"{answer.run_id} {answer.step_id} holds something else than {answer.body}"
        else:
            fitting = {"step.conflict" if accepted else "step.fenced"}
            # A rival to an answer that was waiting for a worker conflicts, even if that one then comes too late.
            fitting |= {"step.conflict"} if step.get("pending") else set()
        told = set(answer.outcomes) - {"pending"}
        if not told or not told <= fitting:
            yield f"{answer.run_id} {answer.step_id} is {step.get('status')}, but an answer got {answer.outcomes}"


def one_winner_a_step(evidence):
    records, winners, applied = evidence.records, defaultdict(list), Counter()
    for answer in evidence.ledger.answers:
        applied[answer.run_id, answer.step_id] += answer.outcomes.count("applied")
        if _TAKEN & set(answer.outcomes):
            winners[answer.run_id, answer.step_id].append(answer.body)
    for step, bodies in winners.items():
        if len(bodies) > 1 or applied[step] > 1:
            yield f"{' '.join(step)} took {len(bodies)} answers, and said `applied` {applied[step]} times"
    for run_id, run in records.runs.items():
        events = records.events(run_id)
        kinds = {"step.completed": "closed", "step.fenced": "closed"}
        kinds |= {} if run["plan"] == "board" else {"answer.applied": "answered"}
        counts = Counter((event["stepId"], kinds[event["type"]]) for event in events if event["type"] in kinds)
        yield from (f"{run_id} {step} was {what} {n} times" for (step, what), n in counts.items() if n > 1)
        if run["status"] == "succeeded" and not _follows_its_winners(run, winners, records):
            yield f"{run_id} gave {run['output']}, which is not what its winning answers lead to"


def _follows_its_winners(run, winners, records):
    def won(step_id):
        return next(iter(winners.get((run["_id"], step_id), ())), {})

    match run["plan"]:
        case "review":
            return won("approve").get("decision") == "approved" and won("ask").get("output") == run["output"]
        case "close-race" | "long-race":
            return (won("approve").get("decision") == "approved") == (run["output"]["winner"] == "person")
        case "votes":
            votes = [won(f"each.{item}.vote").get("decision") for item in plans.ITEMS]
            return votes.count("approved") == run["output"]["count"] == plans.VOTES_NEEDED
        case "awaiting":
            return run["output"] == {"id": f"{run['_id']} passed"}
        case "packing":
            return all(won(f"each.{item}.pack") for item in plans.ITEMS)
        case "delegating":
            call = records.steps[run["_id"], "call"]
            child = records.runs[call["actor"]["id"]]
            if call["status"] == "fenced":
                return run["output"] == {"result": "too late"}
            return run["output"] == (child.get("output") or {"result": child["error"]["code"]})
    return True


def each_message_once(evidence):
    records = evidence.records
    for run_id, run in records.runs.items():
        posted = sorted((one["stepId"], one["text"].replace(run_id, "RUN")) for one in records.messages[run_id])
        started = {event["stepId"] for event in records.events(run_id) if event["type"] == "step.started"}
        steps = [step_id for step_id, _ in posted]
        if len(set(steps)) < len(steps) or not set(steps) <= started:
            yield f"{run_id} has a message twice, or one from a step that it never took: {steps}"
        elif run["status"] == "succeeded" and posted != sorted(plans.messages_of(run["plan"], run["output"])):
            yield f"{run_id} gave {run['output']} and posted {posted}"


def nothing_is_left_over(evidence):
    yield from (f"{what} is still held" for what in evidence.records.held)
    for place, step in evidence.records.steps.items():
        if step["status"] == "waiting" or step.keys() & {"inbox", "approvers", "awaits"}:
            yield f"{' '.join(place)} is still waiting, or in an inbox"
    yield from (
        f"the workflow {name} still runs" for name, one in evidence.histories.items() if one.status == "running"
    )


def mongodb_agrees_with_the_histories(evidence):
    records, histories = evidence.records, evidence.histories
    for run_id, run in records.runs.items():
        numbers = [batch["last"] - len(batch["items"]) for batch in records.batches[run_id]] + [run["events"]]
        if numbers != [0] + [batch["last"] for batch in records.batches[run_id]]:
            yield f"the events of {run_id} have a gap or an overlap"
        if history := histories.get(run_id):
            yield from (f"{run_id}: {difference}" for difference in _differences(run, history, records))
        elif run["status"] != "cancelled" or run["commits"]:
            yield f"{run_id} has no workflow"


def _differences(run, history, records):
    if history.replay_failure:
        yield f"its history does not replay: {history.replay_failure}"
    stored = run["status"], run.get("output"), run.get("error", {}).get("code")
    if stored != (ended := (history.status, history.output, history.code)):
        yield f"the record says {stored}, and the workflow {ended}"
    batches = [batch for batch in records.batches[run["_id"]] if "receipt" in batch]
    # A cancellation closes the record first, so either side may be ahead of the other when it comes.
    if len(batches) != len(history.commits) and run["status"] != "cancelled":
        yield f"{len(batches)} commits are stored, and its history leads to {len(history.commits)}"
    for batch, commit in zip(batches, history.commits, strict=False):
        # The journal adds the start of the run, each answer's credential, and what came of a change of seats.
        stored = (event for event in batch["items"] if event["type"] != "run.started")
        events = [{key: value for key, value in event.items() if key != "credential"} for event in stored]
        events = events[: len(commit.events)] if commit.seat_request else events
        if events != [event.model_dump(mode="json", exclude_none=True) for event in commit.events]:
            yield f"commit {commit.number} is stored with other events than its history leads to"
        for closing in commit.closed:
            step = records.steps.get((run["_id"], closing.step_id), {})
            if (step.get("port"), step.get("answer")) != (closing.port, closing.answer and closing.answer.model_dump()):
                yield f"{closing.step_id} is stored with another port or answer than its history leads to"
    variables = [commit.state for commit in history.commits if commit.state is not None]
    if variables and run["status"] != "cancelled" and run["state"] != variables[-1]:
        yield f"its variables are {run['state']}, and its history leads to {variables[-1]}"
