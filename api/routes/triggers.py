"""When a cron trigger ticks."""

from typing import Annotated

from fastapi import Query
from pydantic import AwareDatetime

from api.dependencies import AppServices, CurrentCaller, new_router
from loopplan.services.state import trigger_operations
from loopplan.services.state.trigger_operations import Ticks

router = new_router("state")


@router.get("/triggers/{id}/ticks")
async def list_ticks(
    services: AppServices,
    caller: CurrentCaller,
    id: str,
    after: Annotated[AwareDatetime | None, Query(description="Only later ticks are given; the default is now")] = None,
    count: Annotated[int, Query(ge=1, le=1000)] = 10,
) -> Ticks:
    return await trigger_operations.ticks(services, caller, id, after, count)
