"""Reads what earlier executions of a run have done, from its steps, its messages and their attempts."""

from collections import defaultdict
from collections.abc import Collection

from loopplan.base import clock, jsontext
from loopplan.model.jobs import NOTICE_JOBS, JobResult
from loopplan.model.messages import Recorded
from loopplan.model.past_steps import Effect, PastStep
from loopplan.model.runs import agent_run_key, message_id, step_digest
from loopplan.model.step_requests import MessageRequest
from loopplan.model.tool_approvals import agent_step_of
from loopplan.store import agent_runs, attempts, steps
from loopplan.store.database import Database, Document

_FIELDS = [
    *("tenant", "runId", "stepId", "kind", "ask", "input", "status", "port", "output", "error", "answer", "actor"),
    *("turn", "closedAt", "withdrawal", "opening", "revision", "blamed", "blamedIn", "heldApproval"),
    *("undone", "reversed", "standsForVersion"),
]
_OUTCOME_UNKNOWN = ("step.fenced", "http.output_invalid", "tool.output_invalid", "internal")
_LAST = 2**31
"""The place of a result that came after its step had been fenced."""


async def load(
    db: Database, run_id: str, only: Collection[str] | None = None, *, execution: int
) -> dict[str, PastStep]:
    """By the step's id, as this execution is to see them. Undos and tool calls' approvals are left out.

    Only a later execution tries a failed step again, so to its own a failure is a result like any other.
    """
    of_steps: Document = {"runId": run_id}
    of_messages, of_attempts = of_steps, attempts.of_runs([run_id])
    if only is not None:
        of_steps = {"_id": {"$in": [name(run_id, one) for one in only for name in (step_digest, steps.failure_id)]}}
        of_messages = {"_id": {"$in": [message_id(run_id, one) for one in only]}}
        of_attempts = attempts.of_steps(run_id, only)
    # The attempts are read last, so that none can have begun for a step that is seen as closed, and be missed.
    messages = await db["messages"].find(of_messages | {"turn": {"$exists": True}}).to_list()
    documents = await db["steps"].find(of_steps | {"undoExecution": None}, _FIELDS).to_list()
    for document in documents:
        if document.get("blamedIn") == execution:
            document["blamed"] = False
    return {message["stepId"]: _of_message(message) for message in messages} | await _of_steps(
        db, documents, of_attempts
    )


async def unfinished_undos(db: Database, run_id: str) -> dict[str, PastStep]:
    query = {"runId": run_id, "replaced": None, "undoExecution": {"$exists": True}, "port": {"$ne": "completed"}}
    documents = await db["steps"].find(query, _FIELDS).to_list()
    of_attempts = attempts.of_steps(run_id, {document["stepId"] for document in documents})
    return await _of_steps(db, documents, of_attempts) if documents else {}


async def _of_steps(db: Database, documents: list[Document], of_attempts: Document) -> dict[str, PastStep]:
    tries: dict[tuple[str, int], list[Document]] = defaultdict(list)
    async for attempt in db["attempts"].find(of_attempts | {"job.kind": {"$nin": NOTICE_JOBS}}, {"holder": 0}):
        tries[attempt["job"]["stepId"], attempt["job"].get("opening", 1)].append(attempt)
    asked_people = {agent_step_of(document["stepId"]) for document in documents}
    documents = [document for document in documents if not agent_step_of(document["stepId"])]
    marks = await _marks_of_agents(db, documents)
    past: dict[str, PastStep] = {}
    # A step may have failed to open in one execution and been opened in another. What was opened counts.
    for document in sorted(documents, key=lambda one: (not one["_id"].endswith(" unopened"), one.get("opening", 1))):
        if document["kind"] != "none" or document.get("port") == "timed_out":
            own = sorted(tries[document["stepId"], document.get("opening", 1)], key=lambda one: one["job"]["attempt"])
            step = _of_step(document, own, marks.get((document["stepId"], document.get("revision", 1))))
            step.asked_people = step.step_id in asked_people
            if before := past.get(step.step_id):
                step.acted_before = before.acted_before or (before.effect != "none" and before.digest != step.digest)
            past[step.step_id] = step
    return past


def _of_message(message: Document) -> PastStep:
    """A message that goes to no channel has no other record."""
    return _of_step(step_of_message(message) | {"kind": "message"}, [], None)


def _of_step(step: Document, tries: list[Document], agents_mark: Document | None) -> PastStep:
    last = JobResult.from_stored(tries[-1]["result"]) if tries and "result" in tries[-1] else None
    result = _result(step, last)
    is_answer = step["kind"] == "approval" or step.get("heldApproval", False)
    has_failed = result is not None and (result.port == "failed" or (result.port == "timed_out" and not is_answer))
    has_child = step["kind"] == "call_plan" and "actor" in step and not step.get("reversed")
    return PastStep(
        step["stepId"],
        step["kind"],
        _request_text(step),
        step["input"],
        result,
        is_blamed=has_failed and step.get("blamed", False),
        is_undone=step.get("undone", False),
        is_waiting=step["status"] == "waiting",
        is_in_flight=bool(tries and not last and tries[-1]["heldUntil"] > clock.now()),
        effect="none" if step.get("undone") else _effect(step, tries, last, agents_mark),
        child=step["actor"]["id"] if has_child else None,
        late_output=result.output if result and result.port == "completed" else last.output if last else None,
    )


def _request_text(step: Document) -> str:
    """A child run that stayed on its version when its parent was migrated counts as a call of the new one."""
    version = step.get("standsForVersion")
    return jsontext.dumps(jsontext.loads(step["ask"]) | {"version": version}) if version else str(step["ask"])


def _result(step: Document, last: JobResult | None) -> Recorded | None:
    if step["status"] == "waiting":
        return None
    has_timed_out = (step.get("withdrawal") or {}).get("code") == "step.timed_out"
    ended = {"turn": step.get("turn", (_LAST, 0)), "at": step["closedAt"]}
    if step["status"] == "settled":
        output = jsontext.loads(step["output"]) if step.get("output") else last and last.output
        return Recorded(**ended, port=step["port"], output=output, error=step.get("error"), answer=step.get("answer"))
    # A call that was left to finish counts as done, unless the run has already taken its timeout for the outcome.
    if last and last.output is not None and (step.get("blamed") or not has_timed_out):
        return Recorded(turn=(_LAST, 0), at=step["closedAt"], port="completed", output=last.output)
    return Recorded(**ended, port="timed_out") if has_timed_out else None


def _effect(step: Document, tries: list[Document], last: JobResult | None, agents_mark: Document | None) -> Effect:
    if agents_mark:
        return _effect_of_facade(agents_mark, last)
    has_succeeded = step.get("port") == "completed" or bool(last and last.output is not None)
    if step["kind"] == "callback" and not any(one["job"]["kind"] == "run_agent" for one in tries):
        # An outside agent is given the same message id again, by which it knows work that it has done.
        return "done" if has_succeeded else "none" if step.get("port") == "failed" else "repeatable"
    if not tries:
        return "none"
    has_acted = any(one.get("acts") or one.get("actedBefore") for one in tries)
    if has_succeeded:
        return "done" if has_acted else "none"
    if not (_may_have_gone_through(last) or any(one.get("actedBefore") for one in tries)):
        return "none"
    return "in_doubt" if "ifInterrupted" in tries[-1] else "repeatable" if has_acted else "none"


def _may_have_gone_through(last: JobResult | None) -> bool:
    """False if the other side has itself said that the call failed."""
    if last is None or last.error is None:
        return True
    code = last.error.code
    is_unknown = code.endswith(".interrupted") or code in _OUTCOME_UNKNOWN
    return not last.did_nothing and (is_unknown or last.was_cut_off)


def _effect_of_facade(mark: Document, last: JobResult | None) -> Effect:
    """Opened again unchanged, the step goes on from its last stored call. So only a call in flight is in doubt."""
    if last and last.output is not None:
        return "done" if mark.get("calledTool") else "none"
    if agent_runs.is_in_doubt(mark):
        return "in_doubt"
    return "repeatable" if mark.get("calledTool") else "none"


async def _marks_of_agents(db: Database, documents: list[Document]) -> dict[tuple[str, int], Document]:
    """By the step's id and revision: the record of the facade's run, if one has begun."""
    owners = {}
    for step in documents:
        if step["kind"] in ("run_agent", "callback") and not step["_id"].endswith(" unopened"):
            revised = step["stepId"], step.get("revision", 1)
            owners[f"{step['tenant']}/{agent_run_key(step['runId'], *revised)}"] = revised
    found = db["agent_runs"].find({"_id": {"$in": list(owners)}}, agent_runs.STATUS_FIELDS)
    return {owners[mark["_id"]]: mark async for mark in found} if owners else {}


def step_of_message(message: Document) -> Document:
    """The record that a sent message's step would have had."""
    request = MessageRequest(scope=message["scope"], text=message["text"], mentions=message["mentions"])
    own = {"ask": request.model_dump_json(), "input": "{}", "plan": "", "closedAt": message["createdAt"]}
    return message | own | {"status": "settled", "port": "completed"}


async def with_records(db: Database, run_id: str, step_ids: Collection[str]) -> list[str]:
    return await db["steps"].distinct("stepId", {"_id": {"$in": [step_digest(run_id, one) for one in step_ids]}})


async def earlier(db: Database, run_id: str, step_ids: Collection[str]) -> dict[str, Document]:
    """The records that opening these steps again would replace. A sent message stands in for a step that has none."""
    messages = db["messages"].find({"_id": {"$in": [message_id(run_id, one) for one in step_ids]}})
    found = {message["stepId"]: step_of_message(message) async for message in messages}
    records = db["steps"].find({"_id": {"$in": [step_digest(run_id, one) for one in step_ids]}})
    return found | {step["stepId"]: step async for step in records}
