"""A stretch: a part of a run in which nothing races, and which one activity therefore drives by itself.

Every activity and every workflow task costs Temporal a few milliseconds, which is more than a quick HTTP call takes.
While a run waits for nothing but its own jobs, the workflow has nothing to decide. So it hands the kernel's state to
one local activity, which stores a commit, makes the calls that the commit opens, feeds their results to its own copy
of the kernel, and goes round again. Each round is a turn. The activity then hands back its turns, and the workflow
feeds the same inputs to its own kernel, which therefore ends in the same state.

Calls may finish in any order, so each turn is stored with its commit. MongoDB takes only one commit for each number.
An activity that runs again after a crash, or beside a frozen twin, finds that its own turn is refused, and replays the
stored turns instead. A stretch ends where the kernel needs the workflow, or at a turn that is marked as the last, so
every activity that drives it hands back the same turns.
"""

from collections.abc import Iterable
from datetime import datetime

from loopplan.base.shapes import JsonObject, Model
from loopplan.model.jobs import FinishedJob
from loopplan.model.messages import Receipt, RunFacts, StretchTurn
from workflows.kernel.kernel import Kernel
from workflows.kernel.state import RunState

JOBS_AT_ONCE = 200
LARGEST_STATE_BYTES = 256 * 1024
"""A stretch begins by copying the state. A larger run gains more from ordinary activities that each make many calls."""


class StretchState(Model):
    input: JsonObject
    state: RunState


class Stretch(Model):
    """The activity's input. Its first turn is the commit that the kernel has ready."""

    run: RunFacts
    engine: int
    state: str
    """A `StretchState`, as text, so that each try at the stretch gets a copy of its own."""


class StretchEnd(Model):
    final: RunState | None = None
    """The kernel's state, if the stretch has ended the run. The workflow then has no need to read the turns."""


class StretchResult(StretchEnd):
    turns: list[tuple[StretchTurn | None, Receipt]]


def can_go_on(kernel: Kernel) -> bool:
    state = kernel.state
    # A stretch starts calls before their steps are stored, and so before it is known which opening they belong to.
    return (
        not (state.ending or state.replay or state.undoing) and not kernel.next_timer() and kernel.waits_only_for_jobs()
    )


def feed(kernel: Kernel, finished: Iterable[FinishedJob], at: datetime) -> list[FinishedJob]:
    """Give the kernel as many of the results as fit in one commit, and return those that it took."""
    taken = []
    kernel.advance()
    for one in finished:
        if not kernel.takes_input:
            break
        kernel.job_done(one.job, one.result, at)
        kernel.advance()
        taken.append(one)
    return taken
