"""What a tenant has spent on models."""

from datetime import date

from api.dependencies import AppServices, CurrentCaller, new_router
from loopplan.model.usage import Dimension
from loopplan.services.usage import reports
from loopplan.services.usage.reports import UsageReport

router = new_router("usage")


@router.get("/usage")
async def read_usage(
    services: AppServices,
    caller: CurrentCaller,
    by: Dimension = "day",
    since: date | None = None,
    until: date | None = None,
) -> UsageReport:
    """`since` and `until` are days in UTC, and both are included."""
    return await reports.report(services, caller, by, since, until)
