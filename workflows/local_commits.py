"""Decides whether a commit may be a local activity.

A commit is the activity that stores a run's progress in MongoDB. Temporal can run an activity in two ways:

- An ordinary activity starts only after the workflow task that scheduled it has been recorded in the history. Whatever
  the workflow decided in that task is then final. This costs a round trip to the server and another workflow task.
- A local activity runs inside the workflow task, before anything is recorded, and so is much faster. But if the worker
  crashes before the task completes, Temporal knows nothing of it, and gives the task to another worker. That second
  attempt may see more signals and timers than the first one did.

The danger is a second attempt that decides differently. Suppose that a run waits for either Ana or Ben. The first
attempt sees Ben's answer, stores that Ben won, and crashes. The second sees both answers, and might let Ana win. People
have already been told that Ben won, so the record and the history would disagree for good.

A commit is therefore local only if every attempt must make the same commit. That holds when no input can affect the
run, as at its start. It also holds when only one input can, and that input has just been taken. In every other case
the inputs race, and the commit is an ordinary activity, so that the winner is in the history before anyone sees it.

The results of jobs do not race with each other once all of their activities have ended, because the history then holds
them in order. If the run also awaits no answer, the workflow counts no possible input, and may hand the run to a
stretch (`kernel/stretch.py`), which is a local activity that makes many commits.

Time is one more way for attempts to differ. Temporal splits a workflow task in two when its local activity is slow. A
replay treats the two as one task, with the clock of the second. A timer that was not yet due could then be due in the
replay, so no commit is local while a timer is pending.

Changing this rule changes the commands that a workflow sends, so it needs `workflow.patched`.
"""

from collections.abc import Sequence

_UNDERSTOOD = ("answer", "job", "timer")


def can_be_local(possible_inputs: Sequence[str], *, took_input: bool, timer_pending: bool) -> bool:
    """`possible_inputs` are those that could have moved the run before this commit's work began.

    An input that is not known here counts as a race, so a new kind of step is safe before anyone has made it fast.
    """
    if timer_pending:
        return False
    if not possible_inputs:
        return True
    return len(possible_inputs) == 1 and possible_inputs[0] in _UNDERSTOOD and took_input
