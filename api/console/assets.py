"""The style sheets, scripts and icons, served from the package."""

import hashlib
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

from fastapi import APIRouter, Response

from loopplan.base.errors import not_found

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
        raise not_found("file", name)
    caching = "public, max-age=31536000, immutable" if v == asset.version else "no-cache"
    headers = {"Cache-Control": caching, "X-Content-Type-Options": "nosniff"}
    return Response(asset.content, media_type=asset.media_type, headers=headers)
