"""What a run's workflow begins from when it does not begin at the start of its plan."""

from loopplan.base.shapes import Model
from loopplan.model.jobs import Job, JobResult
from loopplan.model.messages import MigrateSignal, RunFacts
from workflows.kernel.state import RunState
from workflows.signals import ReceivedSignal


class Checkpoint(Model):
    """What a run takes with it when it continues as new, or is given when it is resumed or undone."""

    state: RunState | None = None
    arrivals: list[ReceivedSignal] = []
    signals_seen: int = 0
    results: list[tuple[Job, JobResult]] = []


class MigrationRequest(Model):
    """The result is a `RunStart` with a checkpoint, or nothing if the migration is refused."""

    run: RunFacts
    signal: MigrateSignal
    state: RunState
