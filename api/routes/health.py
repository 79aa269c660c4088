"""Whether this process is alive, and whether it can reach what it needs."""

from datetime import timedelta

from fastapi import APIRouter

from api.errors import ErrorBody
from api.routing import ThePlatform

router = APIRouter(tags=["health"])


@router.get("/healthz")
async def alive() -> dict[str, str]:
    return {"status": "ok"}


@router.get("/readyz", responses={503: {"model": ErrorBody}})
async def ready(platform: ThePlatform) -> dict[str, str]:
    await platform.db.ping()
    await platform.temporal.service_client.check_health(timeout=timedelta(seconds=2))
    return {"status": "ok"}
