"""What passes between the state layer's workflows and their activities. Pure; histories hold these formats."""

from datetime import datetime

from loopplan.base.shapes import Failure, Model

WAKE_WORKFLOW, TICK_WORKFLOW = "Wake", "Tick"
WAKE, TICK = "wake", "tick"


class WakeCall(Model):
    """Names a wake and nothing else, so no request's content enters a history."""

    wake_id: str
    attempt: int


class WakeResult(Model):
    error: Failure | None = None
    run_id: str | None = None
    again_after: float | None = None
    """The agent is busy: ask again in so many seconds."""


class Tick(Model):
    tenant: str
    trigger_id: str


class TickCall(Tick):
    key: str
    scheduled_at: datetime
