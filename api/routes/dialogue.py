"""Dialogue with a facade, as JSON and as server-sent events."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Annotated, Any

from fastapi import Depends, Query, Request, Response
from sse_starlette import EventSourceResponse, ServerSentEvent
from starlette.types import Receive, Scope, Send

from api.dependencies import AppServices, CurrentCaller, Cursor, Wait, new_router
from api.errors import as_refusal
from loopplan.agents.runtime import Delta
from loopplan.base import clock, jsontext
from loopplan.base.errors import ApiError
from loopplan.base.shapes import Key, Model, Page, StrictModel
from loopplan.model.access import Caller
from loopplan.model.dialogues import OpenedSession, SessionView, Submission, Transcript, TurnResult
from loopplan.services.container import Services
from loopplan.services.dialogue import guests, proposals, requests, sessions
from loopplan.services.dialogue.requests import Result, UserRequest
from loopplan.services.dialogue.sessions import SessionRequest
from loopplan.services.dialogue.turns import ActiveTurn, ConfirmingTurn, Text, begin_turn
from loopplan.store.database import StoreError

log = logging.getLogger(__name__)


async def _hide_causes_from_guests(caller: CurrentCaller) -> AsyncIterator[None]:
    try:
        yield
    except (ApiError, StoreError) as error:
        raise guests.refusal_for(caller, as_refusal(error)) from None


router = new_router("dialogue")
router.dependencies.append(Depends(_hide_causes_from_guests, scope="function"))
SESSIONS = "/gateway/dialogue/sessions"
_EVENT = {"event": {"enum": ["start", "delta", "tool_call", "done", "result", "error"]}, "data": {"type": "string"}}
_EVENT_STREAM = {"content": {"text/event-stream": {"schema": {"type": "object", "properties": _EVENT}}}}

AnyTurn = ActiveTurn | ConfirmingTurn
Reword = Callable[[ApiError], ApiError]
"""Puts a refusal in the words that the caller is to see."""


class UserMessage(StrictModel):
    text: Text
    wait_for_result: bool = True
    """For a stream: stay open after a submission, to push its result."""


class Confirmation(StrictModel):
    proposal_id: Key


class Submitted(Model):
    submission: Submission


@router.post(SESSIONS)
async def open_session(services: AppServices, caller: CurrentCaller, request: SessionRequest) -> OpenedSession:
    return await sessions.open_session(services, caller, request)


@router.get(SESSIONS + "/{id}")
async def read_session(services: AppServices, caller: CurrentCaller, id: str) -> Transcript:
    return await sessions.read_session(services, caller, id)


@router.delete(SESSIONS + "/{id}")
async def close_session(services: AppServices, caller: CurrentCaller, id: str) -> SessionView:
    return await sessions.close_session(services, caller, id)


@router.get(SESSIONS + "/{id}/result")
async def read_result(
    services: AppServices,
    caller: CurrentCaller,
    id: str,
    wait: Wait,
    request_id: Annotated[str | None, Query(alias="requestId", description="By default, the latest")] = None,
) -> Result:
    return await requests.read_result(services, caller, id, request_id, wait)


@router.post(SESSIONS + "/{id}/confirm")
async def confirm_proposal(services: AppServices, caller: CurrentCaller, id: str, body: Confirmation) -> Submitted:
    return Submitted(submission=(await proposals.confirm(services, caller, id, body.proposal_id)).submission)


@router.get("/gateway/dialogue/requests")
async def list_own_requests(services: AppServices, caller: CurrentCaller, cursor: Cursor = None) -> Page[UserRequest]:
    return await requests.page(services, caller, cursor)


@router.post(SESSIONS + "/{id}/message")
async def send_message(
    services: AppServices, caller: CurrentCaller, id: str, message: UserMessage, request: Request
) -> TurnResult:
    turn = await begin_turn(services, caller, id, message.text, stream=False)
    # The body has been read, so all that can still arrive is the news that the client has gone.
    gone = asyncio.ensure_future(request.receive())
    try:
        either: list[asyncio.Future[Any]] = [turn.task, gone]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
    finally:
        gone.cancel()
        turn.abandon()
    if not turn.task.done():
        raise ApiError(400, "request.abandoned", "the client went away before the turn had ended")
    return turn.task.result()


@router.post(SESSIONS + "/{id}/message/stream", response_class=Response, responses={200: _EVENT_STREAM})
async def stream_message(
    services: AppServices, caller: CurrentCaller, id: str, message: UserMessage
) -> EventSourceResponse:
    """Events: `start`, any of `delta` and `tool_call`, `done`, and perhaps `result`; or `error`."""
    turn = await begin_turn(services, caller, id, message.text, stream=True)
    return TurnStream(services, caller, turn, message.wait_for_result, partial(guests.refusal_for, caller))


class TurnStream(EventSourceResponse):
    def __init__(
        self, services: Services, caller: Caller, turn: AnyTurn, wait_for_result: bool, reword: Reword
    ) -> None:
        settings = services.dialogue_settings
        seconds = settings.result_push_timeout_ms / 1000 if wait_for_result else None
        super().__init__(
            _events(services, caller, turn, seconds, reword),
            ping=settings.sse_heartbeat_ms / 1000,
            ping_message_factory=lambda: ServerSentEvent(comment="ping", sep="\n"),
            sep="\n",
        )
        self._turn = turn

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Here and not in the generator, which never starts if the client has gone already.
        try:
            await super().__call__(scope, receive, send)
        finally:
            self._turn.abandon()


async def _events(
    services: Services, caller: Caller, turn: AnyTurn, result_seconds: float | None, reword: Reword
) -> AsyncIterator[bytes]:
    yield _event("start", {"sessionId": turn.session.session_id, "at": clock.now()})
    async for batch in turn.progress():
        yield b"".join(_event("delta" if isinstance(item, Delta) else "tool_call", item) for item in batch)
    try:
        done = turn.task.result()
    except Exception as error:
        refusal = as_refusal(error)
        if refusal.code == "internal":
            log.exception("a turn failed")
        yield _event("error", reword(refusal).body() | {"status": refusal.status})
        return
    yield _event("done", done)
    if done.submission and result_seconds is not None:
        result = await requests.result_in_time(
            services, caller, done.session_id, done.submission.request_id, result_seconds
        )
        if result:
            yield _event("result", result)


def _event(name: str, data: object) -> bytes:
    return ServerSentEvent(jsontext.dumps(data), event=name, sep="\n").encode()
