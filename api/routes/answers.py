"""Inboxes, scopes' messages, decisions and callbacks."""

from typing import Annotated, Any

from fastapi import Query, Response

from api.dependencies import AppServices, Bearer, CurrentCaller, Cursor, Limit, Wait, new_router
from loopplan.base.shapes import Model, Page
from loopplan.model.messages import Callback, Decision
from loopplan.model.runs import MessageRecord
from loopplan.services.runs import answers, queries
from loopplan.services.runs.answers import Outcome
from loopplan.services.runs.queries import InboxItem
from loopplan.services.runs.tokens import TOKEN_PREFIX

router = new_router("answers")


class Answered(Model):
    outcome: Outcome


_MAY_BE_PENDING: dict[int | str, dict[str, Any]] = {
    202: {"model": Answered, "description": "Stored, but no worker has processed it yet; the same request tells how"}
}


@router.get("/inbox")
async def read_inbox(
    services: AppServices,
    caller: CurrentCaller,
    wait: Wait,
    run_id: Annotated[str | None, Query(alias="runId")] = None,
    cursor: Cursor = None,
    limit: Limit = 100,
) -> Page[InboxItem]:
    return await queries.read_inbox(services, caller, run_id, cursor, limit, wait)


@router.get("/scopes/{id}/messages")
async def read_messages(
    services: AppServices, caller: CurrentCaller, id: str, cursor: Cursor = None, limit: Limit = 100
) -> Page[MessageRecord]:
    return await queries.read_messages(services, caller, id, cursor, limit)


@router.post("/runs/{id}/steps/{stepId}/decision", responses=_MAY_BE_PENDING)
async def decide(
    services: AppServices, caller: CurrentCaller, id: str, stepId: str, decision: Decision, response: Response
) -> Answered:
    return _answered(await answers.answer(services, caller, id, stepId, decision), response)


@router.post("/runs/{id}/steps/{stepId}/callback", responses=_MAY_BE_PENDING)
async def call_back(
    services: AppServices, bearer: Bearer, id: str, stepId: str, callback: Callback, response: Response
) -> Answered:
    """The bearer is the responder's API key, or the step's token."""
    if bearer.startswith(TOKEN_PREFIX):
        return _answered(await answers.call_back_with_token(services, bearer, id, stepId, callback), response)
    caller = await services.callers.by_key(bearer)
    return _answered(await answers.answer(services, caller, id, stepId, callback), response)


def _answered(outcome: Outcome, response: Response) -> Answered:
    response.status_code = 202 if outcome == "pending" else 200
    return Answered(outcome=outcome)
