"""Chat with an agent, and the requests that came of it. A turn is the same stream of events that REST sends."""

import secrets
from functools import partial

from fastapi import Response

from api.console.pages import url
from api.console.visits import LIVE_SECONDS, TheForm, TheVisit, page_router, redirect, reworded
from api.dependencies import Cursor
from api.routes.dialogue import TurnStream, UserMessage
from loopplan.base.errors import ApiError
from loopplan.services.dialogue import proposals, requests, sessions
from loopplan.services.dialogue.sessions import SessionRequest
from loopplan.services.dialogue.turns import begin_turn
from loopplan.services.facades import tasks

router = page_router()
_REQUESTS_PREVIEWED = 5


@router.get("/chat")
async def choose(visit: TheVisit, agent: str = "", cursor: Cursor = None) -> Response:
    services, caller = visit.services, visit.caller
    active = await sessions.own_active_sessions(services, caller)
    own = (await requests.page(services, caller, None, _REQUESTS_PREVIEWED)).items
    known = [*(session.agent_id for session in active), *(request.agent_id for request in own)]
    return await visit.page(
        "chats",
        chosen=await tasks.active_agent(services, caller.tenant, agent) if agent else None,
        partners=await sessions.chat_partners(services, caller, cursor, 100),
        names=await sessions.agent_names(services, caller.tenant, dict.fromkeys(known)),
        active=active,
        requests=own[:_REQUESTS_PREVIEWED],
        cursor=cursor,
    )


@router.post("/chat")
async def begin(visit: TheVisit, form: TheForm) -> Response:
    named = form.get("task", "").strip()
    # Without a task the agent could not submit a request.
    task = named or f"chat_{secrets.token_hex(6)}"
    request = SessionRequest(agent_id=form.get("agent", "").strip(), task_id=task, reuse_active=True)
    session = await sessions.open_session(visit.services, visit.caller, request, only_unused=not named)
    return redirect(url("chat", session.session_id))


@router.get("/chat/requests")
async def list_requests(visit: TheVisit, cursor: Cursor = None) -> Response:
    own = await requests.page(visit.services, visit.caller, cursor)
    return await visit.page("requests", requests=own, cursor=cursor)


@router.get("/chat/{id}")
async def show_chat(visit: TheVisit, id: str, seen: str = "", stale: str = "") -> Response:
    services, caller = visit.services, visit.caller
    if seen:
        await requests.wait_for_news(
            services, caller, await sessions.own_session(services, caller, id), seen, LIVE_SECONDS
        )
    try:
        transcript = await sessions.read_session(services, caller, id)
    except ApiError as refusal:
        # The text is gone with the session, but its requests outlive both.
        if refusal.status != 410:
            raise
        transcript = None
    session = await sessions.own_session(services, caller, id)
    own = await requests.of_session(services, caller, session)
    return await visit.page(
        "chat",
        session=session,
        name=(await sessions.agent_names(services, caller.tenant, [session.agent_id]))[session.agent_id],
        transcript=transcript,
        requests=own,
        seen=requests.fingerprint(own),
        refusal=proposals.stale(stale) if stale in proposals.REASONS else None,
    )


@router.post("/chat/{id}/turns")
async def take_turn(visit: TheVisit, form: TheForm, id: str) -> Response:
    text, shown = UserMessage(text=form.get("text", "")).text, form.get("proposal", "")
    turn = await begin_turn(visit.services, visit.caller, id, text, stream=True, shown=shown)
    return TurnStream(visit.services, visit.caller, turn, False, partial(reworded, visit.request))


@router.post("/chat/{id}/confirm")
async def confirm(visit: TheVisit, form: TheForm, id: str) -> Response:
    try:
        await proposals.confirm(visit.services, visit.caller, id, form.get("proposal", ""))
    except ApiError as refusal:
        if refusal.code != "dialogue_proposal_stale" and refusal.status != 410:
            raise
        return redirect(url("chat", id, stale=(refusal.details or {}).get("reason", "withdrawn")))
    return redirect(url("chat", id))


@router.post("/chat/{id}/withdraw")
async def withdraw(visit: TheVisit, form: TheForm, id: str) -> Response:
    await proposals.withdraw(visit.services, visit.caller, id, form.get("proposal", ""))
    return redirect(url("chat", id))


@router.post("/chat/{id}/close")
async def close(visit: TheVisit, id: str) -> Response:
    session = await sessions.close_session(visit.services, visit.caller, id)
    return redirect(url("chat", id) if session.submission else "/chat")
