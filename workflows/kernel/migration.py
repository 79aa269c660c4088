"""Carries the open steps of a run over to its state on another version, as a dry run has worked that out."""

import heapq
from collections.abc import Collection
from dataclasses import replace

from loopplan.base.shapes import Failure
from loopplan.language.plan import Plan
from loopplan.model.jobs import Job
from loopplan.model.messages import Event, StepClosed
from loopplan.model.tool_approvals import agent_step_of
from workflows.kernel.state import Proceed, RunState, Step, Waiting

CHANGED = Failure(
    code="step.changed", message="the run has moved to a version of its plan in which this step is different"
)


def carry_over(old: RunState, new: RunState, plan: Plan, kept: Collection[str]) -> None:
    """The kept steps go on with their tokens, votes, jobs and timers. Every other open step is fenced."""
    assert new.replay is not None
    timers: set[int | None] = set()
    for step_id, waiting in old.waiting.items():
        if step_id in kept:
            step = new.waiting[step_id].step
            new.held += max(waiting.step.size - step.size, 0)
            step.size = max(waiting.step.size, step.size)
            new.waiting[step_id] = _with_place(replace(waiting, step=step), new, plan)
            del new.replay.deferred[step_id]
            new.replay.unsafe.pop(step_id, None)
            timers |= _keep_timers(waiting.step, step, new, plan) | _keep_chasing(waiting, plan)
        elif (agent_step := agent_step_of(step_id)) and agent_step in kept:
            timers |= _keep_tool_approval(waiting, new.waiting[agent_step].step, new)
        else:
            _fence(waiting, new)
    for step_id in filter(new.frames.__contains__, old.frames):
        new.replay.deferred.pop(step_id, None)
        timers |= _keep_timers(old.frames[step_id].step, new.frames[step_id].step, new, plan)
    new.detached |= {key: node for key, node in old.detached.items() if node in plan.nodes}

    def is_kept(job: Job) -> bool:
        return job.key in new.detached or (job.step_id in kept and job.key not in old.detached)

    def is_own_clock(number: int, step_id: str) -> bool:
        waiting = old.waiting.get(step_id)
        return step_id in kept and bool(waiting and waiting.port_on_time and number != waiting.step.deadline_timer)

    new.jobs |= {key: job for key, job in old.jobs.items() if is_kept(job)}
    new.timers = [t for t in old.timers if (is_kept(t[3]) if t[3] else t[1] in timers or is_own_clock(t[1], t[2]))]
    new.timers_set = old.timers_set
    heapq.heapify(new.timers)


def _with_place(waiting: Waiting, new: RunState, plan: Plan) -> Waiting:
    """The dry run has given no place in its loops to an agent that has waited for people, though it may be at work."""
    replayed = new.waiting[waiting.step.id]
    waiting.is_call, waiting.needs_place = replayed.is_call, replayed.needs_place
    if waiting.next_attempt and not waiting.approvals:
        new.agenda.append(Proceed(waiting.step.id))
    elif waiting.needs_place and not (waiting.next_attempt or waiting.deliveries):
        waiting.is_call, waiting.needs_place = True, False
        for frame, _ in new.frames_around(waiting.step.place):
            frame.calls += plan.nodes[frame.step.node].type == "for_each"
    return waiting


def _keep_tool_approval(waiting: Waiting, agent: Step, new: RunState) -> set[int | None]:
    assert waiting.ballot
    step = replace(waiting.step, place=agent.place)
    new.waiting[step.id] = replace(waiting, step=step)
    new.held += step.size
    if step.place.frame:
        new.frames[step.place.frame].members[step.id] = None
    return {step.deadline_timer, waiting.ballot.reminder_timer, waiting.ballot.escalation_timer}


def _keep_timers(old: Step, step: Step, new: RunState, plan: Plan) -> set[int | None]:
    """A timeout that was running keeps its deadline, and one that the new version adds begins now."""
    if not (new.replay and plan.steps and plan.steps[step.node].timeout):
        return set()
    if old.deadline_timer is None:
        new.replay.deferred[step.id] = None
    step.deadline_timer = old.deadline_timer
    return {old.deadline_timer}


def _keep_chasing(waiting: Waiting, plan: Plan) -> set[int | None]:
    if not (waiting.ballot and plan.steps):
        return set()
    info, ballot = plan.steps[waiting.step.node], waiting.ballot
    return {ballot.reminder_timer if info.remind else None, ballot.escalation_timer if info.escalate else None}


def _fence(waiting: Waiting, new: RunState) -> None:
    step = waiting.step
    new.batch.closed.append(StepClosed(step_id=step.id, port=None, reason=CHANGED))
    new.batch.events.insert(0, Event(type="step.fenced", step_id=step.id, node_id=step.node, **dict(CHANGED)))
