"""Chat with an agent. A turn is the same stream of events that REST sends."""

import secrets

from fastapi import Response

from api.console.rendering import url
from api.console.visits import LIVE_SECONDS, TheForm, TheVisit, page_router, redirect
from api.routes.dialogue import TurnStream, UserMessage
from api.routing import Cursor
from loopplan.agents.dialogue import choosing, sessions, submitting
from loopplan.agents.dialogue.sessions import SessionRequest
from loopplan.agents.dialogue.turns import begin_turn
from loopplan.errors import Refused

router = page_router()


@router.get("/chat")
async def choose(visit: TheVisit, agent: str = "", cursor: Cursor = None) -> Response:
    partners = await choosing.partners(visit.platform, visit.caller, cursor, 100)
    active = await choosing.own_active_sessions(visit.platform, visit.caller)
    return await visit.page("chats", partners=partners, active=active, agent=agent, cursor=cursor)


@router.post("/chat")
async def begin(visit: TheVisit, form: TheForm) -> Response:
    # Without a task the agent could not submit a request.
    task = form.get("task", "").strip() or f"chat_{secrets.token_hex(6)}"
    request = SessionRequest(agent_id=form.get("agent", "").strip(), task_id=task, reuse_active=True)
    session = await sessions.open_session(visit.platform, visit.caller, request)
    return redirect(url("chat", session.session_id))


@router.get("/chat/{id}")
async def show_chat(visit: TheVisit, id: str, live: bool = False) -> Response:
    platform, caller, result = visit.platform, visit.caller, None
    session = await sessions.own_session(platform, caller, id)
    if session.submission:
        result = await submitting.read_result(platform, caller, id, LIVE_SECONDS if live else 0)
    try:
        transcript = await sessions.read_session(platform, caller, id)
    except Refused as refusal:
        # The text is gone with the session, but the result outlives both.
        if refusal.status != 410:
            raise
        transcript = None
    return await visit.page("chat", session=session, transcript=transcript, result=result)


@router.post("/chat/{id}/turns")
async def take_turn(visit: TheVisit, form: TheForm, id: str) -> Response:
    message = UserMessage(text=form.get("text", ""))
    turn = await begin_turn(visit.platform, visit.caller, id, message.text, stream=True)
    return TurnStream(visit.platform, turn, wait_for_result=False)


@router.post("/chat/{id}/close")
async def close(visit: TheVisit, id: str) -> Response:
    session = await sessions.close_session(visit.platform, visit.caller, id)
    return redirect(url("chat", id) if session.submission else "/chat")
