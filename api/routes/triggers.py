"""When a cron trigger ticks."""

from typing import Annotated

from fastapi import Query
from pydantic import AwareDatetime

from api.routing import TheCaller, ThePlatform, new_router
from loopplan.state import trigger_operations
from loopplan.state.trigger_operations import Ticks

router = new_router("state")


@router.get("/triggers/{id}/ticks")
async def list_ticks(
    platform: ThePlatform,
    caller: TheCaller,
    id: str,
    after: Annotated[AwareDatetime | None, Query(description="Only later ticks are given; the default is now")] = None,
    count: Annotated[int, Query(ge=1, le=1000)] = 10,
) -> Ticks:
    return await trigger_operations.ticks(platform, caller, id, after, count)
