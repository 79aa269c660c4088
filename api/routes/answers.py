"""Inboxes, scopes' messages, decisions and callbacks."""

from typing import Annotated, Any

from fastapi import Query, Response

from api.routing import Bearer, Cursor, Limit, TheCaller, ThePlatform, Wait, new_router
from loopplan.directory.keys import Callers
from loopplan.runs import answering, reading
from loopplan.runs.answering import Outcome
from loopplan.runs.messages import Callback, Decision
from loopplan.runs.reading import InboxItem
from loopplan.runs.records import MessageRecord
from loopplan.runs.tokens import TOKEN_PREFIX
from loopplan.shapes import Model, Page

router = new_router("answers")


class Answered(Model):
    outcome: Outcome


_MAY_BE_PENDING: dict[int | str, dict[str, Any]] = {
    202: {"model": Answered, "description": "Stored, but no worker has judged it yet; the same request tells how"}
}


@router.get("/inbox")
async def read_inbox(
    platform: ThePlatform,
    caller: TheCaller,
    wait: Wait,
    run_id: Annotated[str | None, Query(alias="runId")] = None,
    cursor: Cursor = None,
    limit: Limit = 100,
) -> Page[InboxItem]:
    return await reading.read_inbox(platform, caller, run_id, cursor, limit, wait)


@router.get("/scopes/{id}/messages")
async def read_messages(
    platform: ThePlatform, caller: TheCaller, id: str, cursor: Cursor = None, limit: Limit = 100
) -> Page[MessageRecord]:
    return await reading.read_messages(platform, caller, id, cursor, limit)


@router.post("/runs/{id}/steps/{stepId}/decision", responses=_MAY_BE_PENDING)
async def decide(
    platform: ThePlatform, caller: TheCaller, id: str, stepId: str, decision: Decision, response: Response
) -> Answered:
    return _answered(await answering.answer(platform, caller, id, stepId, decision), response)


@router.post("/runs/{id}/steps/{stepId}/callback", responses=_MAY_BE_PENDING)
async def call_back(
    platform: ThePlatform, bearer: Bearer, id: str, stepId: str, callback: Callback, response: Response
) -> Answered:
    """The bearer is the responder's API key, or the step's token."""
    if bearer.startswith(TOKEN_PREFIX):
        return _answered(await answering.call_back_with_token(platform, bearer, id, stepId, callback), response)
    caller = await platform.part(Callers).by_key(bearer)
    return _answered(await answering.answer(platform, caller, id, stepId, callback), response)


def _answered(outcome: Outcome, response: Response) -> Answered:
    response.status_code = 202 if outcome == "pending" else 200
    return Answered(outcome=outcome)
