"""How long finished runs and state events are kept: for ever, unless the operator says otherwise."""

from datetime import timedelta
from typing import Annotated

from pydantic import Field

from loopplan.base import clock
from loopplan.base.settings import Section
from loopplan.store import retention
from loopplan.store.database import Database

SWEEP_EVERY = timedelta(hours=1)

# No less than a day: a workflow that is still winding down needs its run's blobs.
_Days = Annotated[int, Field(ge=1, le=36_500)]


class RetentionSettings(Section):
    run_retention_days: _Days | None = None
    event_retention_days: _Days | None = None


async def sweep(db: Database, settings: RetentionSettings) -> None:
    for days, forget in (
        (settings.run_retention_days, retention.forget_runs),
        (settings.event_retention_days, retention.forget_events),
    ):
        if days:
            await retention.prepare(db)
            await forget(db, clock.now() - timedelta(days=days))
