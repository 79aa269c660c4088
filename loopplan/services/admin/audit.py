"""Reading a tenant's audit, which is for admins."""

from loopplan.base.shapes import Page
from loopplan.model.access import Caller
from loopplan.model.audit import AuditEntry, AuditFilter
from loopplan.services.container import Services
from loopplan.store import audit


async def page(
    services: Services, caller: Caller, only: AuditFilter, cursor: str | None, limit: int, *, newest_first: bool = False
) -> Page[AuditEntry]:
    caller.require("admin")
    return await audit.page(services.db, caller.tenant, only, cursor, limit, newest_first=newest_first)
