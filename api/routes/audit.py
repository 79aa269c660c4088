"""The audit."""

from typing import Annotated, Literal

from fastapi import Query

from api.dependencies import AppServices, CurrentCaller, Cursor, Limit, new_router
from loopplan.base.shapes import Page
from loopplan.model.audit import AuditEntry, AuditFilter, Category
from loopplan.model.moments import Moment
from loopplan.services.admin import audit

router = new_router("audit")


@router.get("/audit")
async def read_audit(
    services: AppServices,
    caller: CurrentCaller,
    since: Moment | None = None,
    until: Moment | None = None,
    actor: Annotated[str | None, Query(description="A member's or an agent's id")] = None,
    plan: str | None = None,
    category: Category | None = None,
    order: Literal["oldest", "newest"] = "oldest",
    cursor: Cursor = None,
    limit: Limit = 100,
) -> Page[AuditEntry]:
    """A page of large entries is shorter than `limit`. Go on until `next` is null."""
    only = AuditFilter(since=since, until=until, actor=actor, plan=plan, category=category)
    return await audit.page(services, caller, only, cursor, limit, newest_first=order == "newest")
