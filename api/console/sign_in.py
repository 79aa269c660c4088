"""Signing in and out: with an invitation, through the OIDC provider, or with a key."""

import secrets
from contextlib import suppress
from datetime import timedelta
from typing import Any
from urllib.parse import quote, unquote

from fastapi import Request, Response

from api.console.pages import render, url
from api.console.visits import COOKIE, TheForm, TheVisit, form_token, own_page, page_router, redirect
from api.dependencies import AppServices
from loopplan.base.errors import ApiError
from loopplan.connectors.oidc import ATTEMPT_SECONDS, CALLBACK_PATH
from loopplan.services.container import Services
from loopplan.services.directory import invitations, members, sign_in, single_sign_on
from loopplan.services.directory.sign_in import NewSession

router = page_router()
_WANTED = "loopplan_wanted"
"""The page that was asked for. An invitation is opened from elsewhere, and its link does not know that page."""
_PENDING = "loopplan_pending"
_TEAMS_PATH = "/sign-in/teams"


@router.get("/")
async def home(visit: TheVisit) -> Response:
    return redirect("/chat" if visit.caller.role == "guest" else "/inbox")


@router.get("/sign-in")
async def show_form(request: Request, services: AppServices, next: str = "", code: str = "") -> Response:
    """A link's code is spent by the page's button, so a preview of the link does not use it up."""
    if code:
        return await _invitation_page(request, services, code, next or unquote(request.cookies.get(_WANTED, "")))
    response = _page(request, services, next)
    if own_page(next) == next:
        _set_cookie(response, request, services, _WANTED, quote(next, safe=""), timedelta(hours=1), "/sign-in")
    return response


async def _invitation_page(request: Request, services: Services, code: str, target: str) -> Response:
    try:
        invitation = await invitations.look_at(services, code)
    except ApiError as refusal:
        # People keep their invitation as their way back to the console.
        with suppress(ApiError):
            caller = await sign_in.caller_of(services, request.cookies.get(COOKIE, ""))
            return _page(request, services, own_page(target), refusal, signed_in=caller)
        return _page(request, services, target, refusal)
    names = await members.display_names(services, invitation.tenant, [invitation.member])
    return _page(request, services, target, code=code, invitation=invitation, name=names[invitation.member])


@router.post("/sign-in")
async def enter(request: Request, services: AppServices, form: TheForm) -> Response:
    target = form.get("next", "")
    try:
        if "code" in form:
            session = await invitations.accept(services, form["code"])
        else:
            session = await sign_in.with_key(services, form.get("key", "").strip())
    except ApiError as refusal:
        return _page(request, services, target, refusal, tried_key="code" not in form)
    return await _signed_in(request, services, session, target)


@router.get("/sign-in/oidc")
async def go_to_provider(request: Request, services: AppServices, next: str = "") -> Response:
    try:
        address, state, sealed = await services.oidc.begin(own_page(next))
    except ApiError as refusal:
        return _page(request, services, next, refusal)
    response, life = redirect(address), timedelta(seconds=ATTEMPT_SECONDS)
    _set_cookie(response, request, services, _attempt_cookie(state), sealed, life, CALLBACK_PATH)
    return response


@router.get(CALLBACK_PATH)
async def come_from_provider(request: Request, services: AppServices, state: str = "") -> Response:
    try:
        attempt = services.oidc.attempt(request.cookies.get(_attempt_cookie(state), ""), state)
    except ApiError as refusal:
        return _page(request, services, unquote(request.cookies.get(_WANTED, "")), refusal)
    try:
        arrived = await single_sign_on.arrive(services, await services.oidc.finish(attempt, request.query_params))
    except ApiError as refusal:
        response = _page(request, services, attempt.target, refusal)
    else:
        if isinstance(arrived, NewSession):
            response = await _signed_in(request, services, arrived, attempt.target)
        else:
            response = redirect(url("sign-in", "teams", next=attempt.target))
            _set_cookie(response, request, services, _PENDING, arrived, single_sign_on.CHOICE_LIFE, _TEAMS_PATH)
    response.delete_cookie(_attempt_cookie(state), CALLBACK_PATH)
    return response


@router.get(_TEAMS_PATH)
async def show_teams(request: Request, services: AppServices, next: str = "") -> Response:
    try:
        teams = await single_sign_on.choices(services, request.cookies.get(_PENDING, ""))
    except ApiError as refusal:
        return _page(request, services, next, refusal)
    return _page(request, services, next, teams=teams)


@router.post(_TEAMS_PATH)
async def choose_team(request: Request, services: AppServices, form: TheForm) -> Response:
    try:
        session = await single_sign_on.choose(services, request.cookies.get(_PENDING, ""), form.get("tenant", ""))
    except ApiError as refusal:
        return _page(request, services, form.get("next", ""), refusal)
    return await _signed_in(request, services, session, form.get("next", ""))


@router.post("/sign-out")
async def leave(request: Request, services: AppServices) -> Response:
    await sign_in.sign_out(services, request.cookies[COOKIE])
    response = redirect("/sign-in")
    response.delete_cookie(COOKIE)
    return response


def _page(
    request: Request, services: Services, target: str, refusal: ApiError | None = None, **values: Any
) -> Response:
    # Until someone signs in, the cookie names no session and only guards this form.
    cookie = request.cookies.get(COOKIE) or secrets.token_urlsafe(32)
    # The provider sends the browser back to the public address, so the attempt's cookie must be set there.
    provider = services.oidc.issuer and services.settings.public_url.rstrip("/") + url("sign-in", "oidc", next=target)
    status = 200 if not refusal else 403 if refusal.status == 401 else refusal.status
    response = render(
        request, "sign_in", status, csrf=form_token(cookie), next=target, refusal=refusal, provider=provider, **values
    )
    if not request.cookies.get(COOKIE):
        _set_cookie(response, request, services, COOKIE, cookie, sign_in.SESSION_LIFE)
    return response


async def _signed_in(request: Request, services: Services, session: NewSession, target: str) -> Response:
    await sign_in.sign_out(services, request.cookies.get(COOKIE, ""))
    response = redirect(own_page(target))
    _set_cookie(response, request, services, COOKIE, session.token, session.cookie_life)
    response.delete_cookie(_WANTED, "/sign-in")
    return response


def _attempt_cookie(state: str) -> str:
    """Each attempt has its own, so that two tabs can sign in at once."""
    return f"loopplan_oidc_{state[:10]}"


def _set_cookie(
    response: Response, request: Request, services: Services, name: str, value: str, life: timedelta, path: str = "/"
) -> None:
    secure = request.url.scheme == "https" or services.settings.public_url.startswith("https:")
    # Lax and not Strict, or a link in an e-mail would always arrive signed out.
    response.set_cookie(name, value, int(life.total_seconds()), path=path, secure=secure, httponly=True, samesite="lax")
