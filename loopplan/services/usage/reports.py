"""What a tenant has spent on models."""

from datetime import date

from loopplan.base.errors import ApiError
from loopplan.base.shapes import Model
from loopplan.model.access import Caller
from loopplan.model.usage import Dimension, ModelCallRecord, Usage, UsageRow
from loopplan.services.container import Services
from loopplan.services.runs.queries import read_summary
from loopplan.store import usage


class UsageReport(Model):
    items: list[UsageRow]


async def report(
    services: Services, caller: Caller, by: Dimension, since: date | None = None, until: date | None = None
) -> UsageReport:
    """Days are in order, and anything else has the dearest first."""
    caller.require("admin")
    if since and until and since > until:
        raise ApiError(422, "request.invalid", f"since ({since}) is after until ({until})")
    await services.ledger.add_up()
    rows = sorted(await usage.of_tenant(services.db, caller.tenant, by, since, until), key=lambda row: row.key or "")
    if by != "day":
        rows.sort(key=lambda row: (-row.known_cost_usd, -row.tokens))
    return UsageReport(items=rows)


async def of_run(services: Services, caller: Caller, run_id: str, most: int) -> tuple[Usage, list[ModelCallRecord]]:
    """A run's usage and its latest model calls, for those who read all of it."""
    await read_summary(services, caller, run_id)
    used = await usage.of_run(services.db, run_id)
    return used, await usage.calls_of(services.db, run_id, limit=most) if used.calls else []
