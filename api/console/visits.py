"""What every page is built from: the session's cookie, the guard on forms, and refusals shown as pages."""

import hmac
import logging
import re
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any
from urllib.parse import parse_qsl, quote, urlsplit

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import JSONResponse, RedirectResponse
from fastapi.routing import APIRoute
from pydantic import ValidationError

from api.console.pages import explain, language_of, render, url
from api.dependencies import AppServices, BoundedRequest
from api.errors import as_refusal, respond
from loopplan.base.errors import ApiError
from loopplan.base.shapes import describe_problem
from loopplan.model.access import Caller
from loopplan.services.container import Services
from loopplan.services.dialogue import guests
from loopplan.services.directory import sign_in
from loopplan.services.runs import overview
from loopplan.store.database import StoreError

log = logging.getLogger(__name__)

COOKIE = "loopplan_session"
ROWS = 50
LIVE_SECONDS = 25
"""How long a live page's request waits for a change. Proxies tend to give up at 30 or 60."""
_MOST_FORM_FIELDS = 10_000
_MOST_FIELDS_SHOWN = 500
_FOR_PROGRAMS = ("api", "mcp", "hooks")
# Browsers read "//host" and "/\host" as another site, and drop tabs and line breaks first. It must fit in a cookie.
_OWN_PAGE = re.compile(r"/(?![/\\])[!-~]{0,1200}")


def form_token(cookie: str) -> str:
    """Only a page that was served to the cookie's holder can have it."""
    return hmac.new(cookie.encode(), b"form", "sha256").hexdigest()


def redirect(address: str) -> Response:
    return RedirectResponse(address, 303)


@dataclass(frozen=True)
class Visit:
    """A request from someone who has signed in."""

    request: Request
    services: Services
    caller: Caller

    async def page(self, template: str, status: int = 200, /, **values: Any) -> Response:
        if "inbox" not in values and self.caller.role != "guest":
            values["inbox"] = await overview.glance_at_inbox(self.services, self.caller)
        return render(self.request, template, status, **_frame(self.request) | values)

    async def ask_to_force(self, refusal: ApiError, back: str) -> Response:
        """Work that may have been done already is repeated only after a second look."""
        if refusal.code != "run.force_required":
            raise refusal
        return await self.page("force", refusal.status, action=quote(self.request.scope["path"]), back=back)


def _frame(request: Request) -> dict[str, Any]:
    token = form_token(request.cookies.get(COOKIE, ""))
    return {"caller": getattr(request.state, "caller", None), "csrf": token, "inbox": None}


async def _visit(request: Request, services: AppServices) -> Visit:
    request.state.caller = await sign_in.caller_of(services, request.cookies.get(COOKIE, ""))
    return Visit(request, services, request.state.caller)


async def _form(request: Request) -> dict[str, str]:
    form: dict[str, str] = request.state.form
    return form


TheVisit = Annotated[Visit, Depends(_visit)]
TheForm = Annotated[dict[str, str], Depends(_form)]


class _PageRoute(APIRoute):
    """The guard is here so that no form can be added without it."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_page(request: Request) -> Response:
            request = BoundedRequest(request.scope, request.receive)
            try:
                if request.method == "POST":
                    request.state.form = await _read_form(request)
                    if (instead := _guard(request, request.state.form)) is not None:
                        return instead
                return await handle(request)
            except Exception as error:
                return _refused(request, refusal_of(error))

        return handle_page


def page_router() -> APIRouter:
    return APIRouter(route_class=_PageRoute)


async def _read_form(request: Request) -> dict[str, str]:
    try:
        pairs = parse_qsl((await request.body()).decode(), errors="strict", max_num_fields=_MOST_FORM_FIELDS)
    except ValueError as error:
        raise ApiError(422, "request.invalid", f"the form cannot be read: {error}") from None
    # Browsers send every line break of a text area as CRLF.
    return {name: value.replace("\r\n", "\n") for name, value in pairs}


def _guard(request: Request, form: dict[str, str]) -> Response | None:
    """None if the form may be acted on."""
    is_sign_in = request.scope["path"] == "/sign-in"
    if not (cookie := request.cookies.get(COOKIE)):
        if is_sign_in:
            message = "the browser sent no cookie; allow cookies, and use the console's https address if it has one"
            raise ApiError(403, "sign_in.no_cookie", message)
        raise ApiError(401, "unauthorized", "the session has ended")
    if not _from_elsewhere(request) and hmac.compare_digest(form.pop("csrf", "").encode(), form_token(cookie).encode()):
        return None
    if is_sign_in and _from_own_page(request):
        # Another tab has changed the cookie, most likely by signing in. If not, the page asked for leads back here.
        target = form.get("next", "")
        if "code" in form:
            return redirect(url("sign-in", code=form["code"], next=target))
        return redirect(own_page(target))
    raise ApiError(403, "form.stale", "the form is out of date or came from elsewhere; reload its page")


def _from_elsewhere(request: Request) -> bool:
    # Cookies are shared between the ports and sub-domains of a site, so a neighbour could plant one that it knows.
    return request.headers.get("sec-fetch-site") in ("cross-site", "same-site")


def _from_own_page(request: Request) -> bool:
    """Over plain HTTP, a browser sends Sec-Fetch-Site only to loopback."""
    if site := request.headers.get("sec-fetch-site"):
        return site == "same-origin"
    return request.headers.get("origin", "").partition("://")[2] == request.headers.get("host")


def own_page(target: str) -> str:
    """The target if it is on this site, or else the start page."""
    return target if _OWN_PAGE.fullmatch(target) else "/"


def refusal_of(error: Exception) -> ApiError:
    if isinstance(error, ValidationError):
        problems = (f"{'.'.join(map(str, found['loc']))}: {describe_problem(found)}" for found in error.errors()[:5])
        return ApiError(422, "request.invalid", "; ".join(problems))
    refusal = as_refusal(error)
    if refusal.code == "internal":
        log.error("a page failed", exc_info=error)
    return refusal


def _for_visitor(request: Request, refusal: ApiError) -> ApiError:
    caller = getattr(request.state, "caller", None)
    return guests.refusal_for(caller, refusal) if caller else refusal


def reworded(request: Request, refusal: ApiError) -> ApiError:
    """For a script to show as it is: in the browser's language, and with only what the visitor may know."""
    return ApiError(refusal.status, refusal.code, explain(language_of(request), _for_visitor(request, refusal)))


def _refused(request: Request, refusal: ApiError) -> Response:
    if "text/event-stream" in request.headers.get("accept", "") or "x-requested-with" in request.headers:
        return JSONResponse(reworded(request, refusal).body(), refusal.status)
    page, unsent = _page_to_return_to(request), _unsent(request)
    if refusal.status == 401 and not unsent:
        return redirect(url("sign-in", next=page))
    shown = {"refusal": _for_visitor(request, refusal), "unsent": unsent, "form_page": None}
    if request.method == "POST" and (refusal.status == 401 or refusal.code == "form.stale"):
        shown["form_page"] = own_page(page)
    return render(request, "refused", refusal.status, **_frame(request), **shown)


def _unsent(request: Request) -> list[tuple[str, str]]:
    """What was typed into a form that is to be kept, for a browser in which no script has kept it."""
    form: dict[str, str] = getattr(request.state, "form", {})
    if "keep" not in form or not _from_own_page(request):
        return []
    typed = (pair for pair in form.items() if pair[0] not in ("csrf", "keep", "once", "current", "revision"))
    return list(typed)[:_MOST_FIELDS_SHOWN]


async def respond_to_http_error(request: Request, error: Exception) -> Response:
    """An address that no route has gets a page, unless it is among those that programs call."""
    status = as_refusal(error).status
    is_unknown = status == 404 or (status == 405 and request.method == "GET")
    if not is_unknown or request.scope["path"].lstrip("/").partition("/")[0] in _FOR_PROGRAMS:
        return await respond(request, error)
    with suppress(ApiError, StoreError):
        await _visit(request, request.app.state.services)
    return _refused(request, ApiError(404, "not_found", "this address leads nowhere; the link may have been cut off"))


def _page_to_return_to(request: Request) -> str:
    if request.method == "GET":
        path, query = quote(request.scope["path"]), request.scope["query_string"].decode("latin-1")
    else:
        try:
            _, _, path, query, _ = urlsplit(request.headers.get("referer", ""))
        except ValueError:
            return ""
    return "" if path in ("/", "/sign-in") else path + (f"?{query}" if query else "")
