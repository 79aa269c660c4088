"""Turns a template into a response, in the browser's language."""

import hashlib
import json
import re
from dataclasses import dataclass
from functools import cache, partial
from importlib.resources import files
from typing import Any, Literal
from urllib.parse import quote, urlencode

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.exceptions import HTTPException

from api.console import formats
from loopplan.base.errors import ApiError

router = APIRouter()
_TYPES = {"css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}


@dataclass(frozen=True)
class _Asset:
    content: bytes
    media_type: str
    version: str


@cache
def _assets() -> dict[str, _Asset]:
    found = {}
    for file in (files("api.console") / "static").iterdir():
        if media_type := _TYPES.get(file.name.rpartition(".")[2]):
            content = file.read_bytes()
            found[file.name] = _Asset(content, media_type, hashlib.sha256(content).hexdigest()[:10])
    return found


def address(name: str) -> str:
    """It changes with the file, so a browser may keep the file for good."""
    return f"/static/{name}?v={_assets()[name].version}"


@router.get("/static/{name}")
async def serve(name: str, v: str = "") -> Response:
    if not (asset := _assets().get(name)):
        raise HTTPException(404)
    caching = "public, max-age=31536000, immutable" if v == asset.version else "no-cache"
    headers = {"Cache-Control": caching, "X-Content-Type-Options": "nosniff"}
    return Response(asset.content, media_type=asset.media_type, headers=headers)


Language = Literal["en", "zh-CN"]

_POLICY = "default-src 'self'; object-src 'none'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_ACCEPTED = re.compile(r"(?:^|,)\s*(en|zh)\b[\w-]*\s*(?:;\s*q=([01](?:\.\d{0,3})?))?")


def language_of(request: Request) -> Language:
    offered = _ACCEPTED.findall(request.headers.get("accept-language", "").lower())
    wanted = [(name, weight) for name, q in offered if (weight := float(q or 1))]
    best, _ = max(wanted, key=lambda choice: choice[1], default=("en", 1))
    return "zh-CN" if best == "zh" else "en"


def url(*segments: str, **query: object) -> str:
    """A page's address. Parameters that are empty are left out."""
    given = urlencode({name: value for name, value in query.items() if value})
    return "/" + "/".join(quote(segment, safe="") for segment in segments) + (f"?{given}" if given else "")


def translations(language: Language) -> dict[str, str]:
    """By the English text."""
    return _read(language, "json")


def reasons(language: Language) -> dict[str, str]:
    """By a refusal's code. Where the English message names the culprit, `{message}` keeps it."""
    return _read(language, "refusals.json")


def explain(language: Language, refusal: ApiError) -> str:
    by_its_code = reasons(language).get(refusal.code, "{message}").replace("{message}", refusal.message)
    return translations(language).get(refusal.message, by_its_code)


@cache
def _read(language: Language, ending: str) -> dict[str, str]:
    return {} if language == "en" else json.loads((files("api.console") / f"{language}.{ending}").read_bytes())


@cache
def _environment(language: Language) -> Environment:
    catalogue = translations(language)

    def translate(text: str, /, **values: object) -> str:
        found = catalogue.get(text, text)
        return found.format(**values) if values else found

    environment = Environment(
        loader=PackageLoader("api.console"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals.update(
        _=translate, explain=partial(explain, language), language=language, url=url, asset=address
    )
    environment.filters.update(formats.FILTERS)
    return environment


def render(request: Request, template: str, status: int = 200, /, **values: Any) -> HTMLResponse:
    page = _environment(language_of(request)).get_template(f"{template}.html").render(values)
    return HTMLResponse(page, status, _HEADERS)
