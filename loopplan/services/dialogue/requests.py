"""The requests that a user has confirmed, and what has come of each. They outlive the session's text."""

import asyncio
import re
from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from loopplan.base import jsontext
from loopplan.base.errors import ApiError, not_found
from loopplan.base.shapes import Failure, JsonObject, Model, Page
from loopplan.model import paths
from loopplan.model.access import Caller
from loopplan.model.agents import without_platform_keys
from loopplan.model.dialogues import Session, Submission, is_absent
from loopplan.model.messages import RunReply
from loopplan.model.state import Outcome
from loopplan.services.access import access_of
from loopplan.services.container import Services
from loopplan.services.dialogue import guests
from loopplan.services.dialogue.sessions import agent_names, own_session
from loopplan.services.state import replacement, results
from loopplan.store import dialogues, runs, state, wakes
from loopplan.store.database import StoreError

Stage = Literal[
    "pending", "answered", "declined", "needs_input", "not_applicable", "intake", "handled", "replaced", "failed"
]
_MESSAGES: dict[Stage, str] = {
    "pending": "Your request is being worked on.",
    "intake": "Your request is registered, and waits for a person to pick it up.",
    "handled": "A person has picked your request up.",
    "replaced": "You replaced this request with a later one.",
    "failed": guests.FAILED.message,
}
# Results that release 0.1.0 stored say this, even of a request that was turned down.
_STORED_PLAN_SUMMARY = re.compile(r'The plan ".*" succeeded\.')


class Result(Model):
    status: Literal["pending", "ready", "failed"]
    submission: Submission
    output: Any = Field(None, exclude_if=is_absent)
    error: Failure | None = Field(None, exclude_if=is_absent)
    reply: RunReply | None = Field(None, exclude_if=is_absent)
    """What a plan that failed had to say to the user."""
    run_id: str | None = Field(None, exclude_if=is_absent)
    replaced_by: str | None = Field(None, exclude_if=is_absent)
    standing: Outcome | None = Field(None, exclude_if=is_absent)
    """If the request failed with `run.duplicate`: what has come of the earlier one at its path, which goes on."""


class UserRequest(Result):
    """A request as its requester sees it."""

    session_id: str
    agent_id: str
    agent_name: str
    request: JsonObject
    submitted_at: datetime
    stage: Stage
    message: str


async def read_result(
    services: Services, caller: Caller, session_id: str, request_id: str | None, seconds: float
) -> Result:
    """By default, of the session's latest request. It can be read after the session has expired or been closed."""
    session = await own_session(services, caller, session_id)
    submission = session.submission if request_id is None else session.submitted(request_id)
    if submission is None and request_id is not None:
        raise not_found("request", request_id)
    if submission is None:
        raise ApiError(404, "dialogue_no_submission", "nothing has been submitted in this session")
    if not await state.event_versions(services.db, [submission.event_id]):
        raise not_found("request", submission.request_id)
    outcome = await _outcome(services, session, submission, seconds)
    if outcome.error == replacement.REPLACED:
        # It may have been replaced during the wait, and the session says by what.
        session = await own_session(services, caller, session_id)
    return await _result(services, caller, session, submission, outcome)


async def result_in_time(
    services: Services, caller: Caller, session_id: str, request_id: str, seconds: float
) -> Result | None:
    """For pushing to a client, which can still ask later if nothing comes of this."""
    try:
        result = await read_result(services, caller, session_id, request_id, seconds)
    except (StoreError, ApiError):
        return None
    return None if result.status == "pending" else result


async def page(services: Services, caller: Caller, cursor: str | None, sessions_a_page: int = 20) -> Page[UserRequest]:
    """The caller's requests, a page of sessions at a time, with the session that submitted last first."""
    caller.require("member", "guest")
    sessions = await dialogues.with_requests(services.db, caller.tenant, caller.actor, cursor, sessions_a_page)
    found = await asyncio.gather(*(of_session(services, caller, session) for session in sessions.items))
    return Page(items=[request for requests in found for request in reversed(requests)], next=sessions.next)


async def of_session(services: Services, caller: Caller, session: Session) -> list[UserRequest]:
    """Oldest first. A request that retention has deleted is left out."""
    if not session.submissions:
        return []
    names = await agent_names(services, session.tenant, [session.agent_id])
    found = []
    for submission in session.submissions:
        if event := await state.event(services.db, session.tenant, submission.event_id):
            outcome = await _outcome(services, session, submission, 0)
            result = await _result(services, caller, session, submission, outcome)
            stage, message = _in_words(outcome, result.standing)
            request = UserRequest(
                **dict(result),
                session_id=session.session_id,
                agent_id=session.agent_id,
                agent_name=names[session.agent_id],
                request=without_platform_keys(event.value),
                submitted_at=event.at,
                stage=stage,
                message=message,
            )
            found.append(request)
    return found


def fingerprint(requests: list[UserRequest]) -> str:
    return jsontext.digest([request.model_dump(mode="json") for request in requests])[:16]


async def wait_for_news(services: Services, caller: Caller, session: Session, seen: str, seconds: float) -> None:
    """Return once the session's requests may differ from the fingerprint, or after so many seconds."""
    changes = services.db.changes
    topics = [wakes.topic(one.event_id) for one in session.submissions]
    topics += [state.topic(session.tenant, paths.namespace(one.result_path)) for one in session.submissions]
    with changes.listen(*topics) as news:
        if fingerprint(await of_session(services, caller, session)) == seen and not changes.draining:
            await news.wait(seconds)


async def _outcome(services: Services, session: Session, submission: Submission, seconds: float) -> Outcome:
    if submission.request_id in session.replaced_by:
        return Outcome(status="failed", error=replacement.REPLACED)
    event_id, path = submission.event_id, submission.result_path
    return await results.outcome(services, session.tenant, event_id, session.agent_id, path, seconds)


async def _result(
    services: Services, caller: Caller, session: Session, submission: Submission, outcome: Outcome
) -> Result:
    standing = None
    if outcome.error and outcome.error.code == "run.duplicate" and outcome.run_id:
        holder = await runs.summary(services.db, session.tenant, outcome.run_id)
        visible = (await access_of(services, caller)).runs
        # A guest reads no run, but is told what has come of a request of their own.
        if holder and (holder.belongs_to(caller.actor) or visible.level(holder) == "full"):
            standing = await results.outcome_of_run(services, session.tenant, session.agent_id, outcome.run_id)
        else:
            outcome = outcome.model_copy(update={"run_id": None})
    return Result(
        **dict(_as_told(caller, outcome)),
        submission=submission,
        replaced_by=session.replaced_by.get(submission.request_id),
        standing=standing and _as_told(caller, standing),
    )


def _as_told(caller: Caller, outcome: Outcome) -> Outcome:
    if caller.role != "guest" or outcome.error in (None, replacement.REPLACED):
        return outcome
    message = outcome.reply.text if outcome.reply else guests.FAILED.message
    return outcome.model_copy(update={"error": Failure(code=guests.FAILED.code, message=message)})


def _in_words(outcome: Outcome, standing: Outcome | None) -> tuple[Stage, str]:
    if standing:
        stage, message = _in_words(standing, None)
        return stage, f"This change was not applied, and your earlier request stands. {message}"
    if outcome.reply:
        return "answered" if outcome.reply.status == "ok" else outcome.reply.status, outcome.reply.text
    if outcome.status != "ready":
        stage = "replaced" if outcome.error == replacement.REPLACED else outcome.status
        return stage, _MESSAGES[stage]
    envelope = outcome.output if isinstance(outcome.output, dict) else {}
    status, summary = envelope.get("status"), envelope.get("summary")
    if status == "intake":
        stage = "handled" if outcome.handled else "intake"
        return stage, _MESSAGES[stage]
    if not isinstance(summary, str) or _STORED_PLAN_SUMMARY.fullmatch(summary):
        summary = results.PROCESSED
    return status if status in ("declined", "needs_input", "not_applicable") else "answered", summary
