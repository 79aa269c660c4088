"""Signing in and out."""

import re
import secrets

from fastapi import Request, Response

from api.console.pages import render
from api.console.visits import COOKIE, TheForm, TheVisit, form_token, page_router, redirect
from api.dependencies import AppServices
from loopplan.base.errors import ApiError
from loopplan.services.container import Services
from loopplan.services.directory import sign_in

router = page_router()
# Browsers read "//host" and "/\host" as another site, and drop tabs and line breaks first.
_OWN_PAGE = re.compile(r"/(?![/\\])[!-~]*")


@router.get("/")
async def home(visit: TheVisit) -> Response:
    return redirect("/chat" if visit.caller.role == "guest" else "/inbox")


@router.get("/sign-in")
async def show_form(request: Request, services: AppServices, next: str = "", code: str = "") -> Response:
    """A link's code is spent by the page's button, so a preview of the link does not use it up."""
    # Until someone signs in, the cookie names no session and only guards this form.
    cookie = request.cookies.get(COOKIE) or secrets.token_urlsafe(32)
    response = render(request, "sign_in", csrf=form_token(cookie), next=next, code=code, refusal=None)
    return response if request.cookies.get(COOKIE) else _with_cookie(response, request, services, cookie)


@router.post("/sign-in")
async def enter(request: Request, services: AppServices, form: TheForm) -> Response:
    target, earlier = form.get("next", ""), request.cookies[COOKIE]
    try:
        if "code" in form:
            token = await sign_in.with_code(services, form["code"])
        else:
            token = await sign_in.with_key(services, form.get("key", "").strip())
    except ApiError as refusal:
        return render(request, "sign_in", 403, csrf=form_token(earlier), next=target, code="", refusal=refusal)
    await sign_in.sign_out(services, earlier)
    return _with_cookie(redirect(target if _OWN_PAGE.fullmatch(target) else "/"), request, services, token)


@router.post("/sign-out")
async def leave(request: Request, services: AppServices) -> Response:
    await sign_in.sign_out(services, request.cookies[COOKIE])
    response = redirect("/sign-in")
    response.delete_cookie(COOKIE)
    return response


def _with_cookie(response: Response, request: Request, services: Services, token: str) -> Response:
    secure = request.url.scheme == "https" or services.settings.public_url.startswith("https:")
    # Lax and not Strict, or a link in an e-mail would always arrive signed out.
    life = int(sign_in.SESSION_LIFE.total_seconds())
    response.set_cookie(COOKIE, token, life, secure=secure, httponly=True, samesite="lax")
    return response
