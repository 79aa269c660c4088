"""Jobs: the effects that a run asks for, and the record of each attempt at one. Pure.

A job names its step and nothing else. Whoever makes the attempt reads the step's record, so the history stays small.
What the outside world answered is returned as a result and never raised, because Temporal retries an activity that
raises, and must do so only for an outage of our own.
"""

from datetime import datetime, timedelta

from pydantic import Field

from loopplan.base.shapes import Failure, JsonObject, Model
from loopplan.model.tool_approvals import GatedCall

JobKind = str
"""`deliver`, `nudge`, `ask_a2a`, `abandon_a2a`, or the type of an `EffectNode`."""

NOTICE_JOBS = ("deliver", "nudge", "abandon_a2a")
"""They only tell someone of a step, and give it no result."""
HEARTBEAT_TIMEOUT = timedelta(seconds=10)
LONGEST_JOB = timedelta(hours=1)


class Job(Model):
    kind: JobKind
    run_id: str
    step_id: str
    target: str = ""
    """For `deliver` and `nudge`: which channel."""
    attempt: int = 1
    opening: int = Field(1, exclude_if=lambda opening: opening == 1)
    """How many times its step has been opened. A resume opens a step again, and its attempts then count from one."""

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
    did_nothing: bool = False
    """The other system certainly did not act: it was never reached, or it refused."""
    was_cut_off: bool = False
    """The error came from something in between, so the other system may have acted in full."""
    failures: int | None = None
    """How many attempts in a row have failed, if the effect has made progress between them, as an agent can."""
    again_after: float | None = None
    """Not finished: run the same attempt again in so many seconds. A run can continue as new only between jobs."""
    keeps_waiting: bool = False
    """The job is done, but the step's result will come later, as a signal."""
    gated_calls: list[GatedCall] = Field([], exclude_if=lambda calls: not calls)
    """Not finished: the agent's next attempt is due once people have decided on these."""


class FinishedJob(Model):
    job: Job
    result: JobResult


class AttemptRecord(Model):
    """One attempt at a job. It is stored before the effect, as the start mark, and is later given the result."""

    job: Job
    holder: str
    """A random name for whoever is making the attempt."""
    started_at: datetime
    held_until: datetime
    """The holder keeps moving this on. Once it has passed, the holder is taken to have died."""
    if_interrupted: Failure | None = None
    """How the step fails if the holder dies. Without it, the effect is safe to repeat, and is taken over."""
    acts: bool = False
    """Whether the attempt may have changed something in another system."""
    result: JobResult | None = None


FENCED = JobResult(error=Failure(code="step.fenced", message="the step has stopped waiting"))
INTERNAL = Failure(code="internal", message="loopplan had an internal error; the worker's log has the cause")
