"""Jobs: the work that a run hands to ordinary activities. Pure.

A job names its step and nothing else: the activity reads the step's record, so the history stays small. Temporal
repeats an activity that meets an outage or whose worker dies, without end and without using up an attempt. What the
outside world answered is therefore returned, never raised.
"""

from datetime import timedelta

from loopplan.base.shapes import Failure, JsonObject, Model

JobKind = str
"""The activity's name: `deliver`, `nudge`, `ask_a2a`, `abandon_a2a`, or the type of an `EffectNode`."""

HEARTBEAT_TIMEOUT = timedelta(seconds=10)
LONGEST_JOB = timedelta(hours=1)


class Job(Model):
    kind: JobKind
    run_id: str
    step_id: str
    target: str = ""
    """For `deliver` and `nudge`: which channel."""
    attempt: int = 1

    @property
    def key(self) -> str:
        return job_key(self.step_id, self.kind, self.target)


def job_key(step_id: str, kind: JobKind, target: str = "") -> str:
    """The same for every attempt at one job."""
    return f"{step_id} {kind} {target}"


class JobResult(Model):
    output: JsonObject | None = None
    error: Failure | None = None
    retryable: bool = False
    """The error used up one of the node's `retry` attempts, and another may be made."""
    retry_after: float | None = None
    """The seconds that the receiver asked us to wait before another attempt."""
    again_after: float | None = None
    """Not finished: run the same attempt again in so many seconds. A run can continue as new only between jobs."""


FENCED = JobResult(error=Failure(code="step.fenced", message="the step has stopped waiting"))
INTERNAL = Failure(code="internal", message="loopplan had an internal error; the worker's log has the cause")
