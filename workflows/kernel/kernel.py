"""The kernel's interface: the inputs that a driver feeds it, and the commits, jobs and timers that it asks for.

A driver calls `advance`, takes the commit if there is one, stores it and hands back the receipt. Only while
`takes_input` does it feed an answer, a job's result or a timer, one at a time, advancing after each.
"""

import heapq
from dataclasses import fields
from datetime import datetime, timedelta
from itertools import islice

from loopplan.base import jsontext
from loopplan.base.retries import DEFAULT_RETRY, NO_RETRY, RetryPolicy
from loopplan.base.shapes import JsonObject
from loopplan.language.steps.base import EffectRequest, policy_or_default
from loopplan.language.steps.registry import EFFECT_TYPES
from loopplan.language.times import format_timestamp
from loopplan.model.jobs import Job, JobResult
from loopplan.model.messages import (
    ENGINE,
    Accepted,
    CallbackSignal,
    Commit,
    PendingRetry,
    Receipt,
    RunFacts,
    RunResult,
    Signal,
    StepOpened,
    StretchTurn,
    fingerprint,
)
from loopplan.model.step_requests import MessageRequest, TimerRequest
from loopplan.model.tool_approvals import agent_step_of
from loopplan.model.verdict import checked_output, hash_token
from workflows.kernel import flow, replay, tool_approvals, undo
from workflows.kernel.engines import ENGINES, Engine
from workflows.kernel.machine import EFFORT_PER_COMMIT, Machine, Program, Watcher, end_of
from workflows.kernel.state import Batch, Input, Leave, Proceed, RunState, Spawn, Step, Task, Timer, Waiting
from workflows.kernel.undo import UndoLog
from workflows.kernel.unsafe_effects import unaccounted_for
from workflows.steps import request_approval, wait


class Kernel:
    def __init__(
        self,
        program: Program,
        facts: RunFacts,
        plan_input: JsonObject,
        state: RunState | None = None,
        watcher: Watcher | None = None,
        engine: Engine = ENGINES[ENGINE],
    ) -> None:
        if state is None:
            variables = {name: field.default for name, field in program.plan.state.items() if field.default is not None}
            held = jsontext.size(plan_input) + sum(map(jsontext.size, variables.values()))
            state = RunState(variables, held, batch=Batch(variables_changed=True))
        self.plan, self.state = program.plan, state
        self._machine = Machine(program, facts, plan_input, state, engine, watcher)
        self._committing = Batch()

    def advance(self) -> None:
        """Take every step that needs nothing from outside, or as many as one commit holds."""
        machine, state = self._machine, self.state
        if not state.begun:
            state.begun = True
            flow.begin(machine)
            machine.settle_meter()
        while state.batch.effort < EFFORT_PER_COMMIT and (state.agenda or self._go_on_by_itself()):
            if state.agenda:
                self._do(state.agenda.popleft())
        if state.replay:
            replay.hold_back(machine, state.replay)
            replay.check_effects(machine, state.replay)

    def _do(self, task: Task) -> None:
        machine, state = self._machine, self.state
        if isinstance(task, Spawn):
            if frame := state.frames.get(task.frame):
                flow.spawn(machine, frame)
        elif isinstance(task, Proceed):
            tool_approvals.proceed(machine, task)
        elif state.undoing:
            undo.finish(machine, state.undoing, task)
        elif task.place.frame is None or task.place.frame in state.frames:
            flow.follow(machine, task)
            machine.settle_meter()

    def _go_on_by_itself(self) -> bool:
        """A run that is being undone or replayed has work even when no step has just ended."""
        machine, state = self._machine, self.state
        if state.ending or state.batch.awaiting_time:
            return False
        if state.undoing:
            has_gone_on = undo.go_on(machine, state.undoing)
            machine.settle_meter()
            return has_gone_on
        return state.replay is not None and replay.go_on(machine, state.replay)

    def keep_undo_log(self) -> UndoLog:
        log = self._machine.step_log = UndoLog()
        return log

    def unaccounted_for(self) -> list[str]:
        """At the end of a dry run: the unsafe effects that going on would repeat or leave behind."""
        assert self.state.replay is not None
        return unaccounted_for(self._machine, self.state.replay, self.state.replay.deferred)

    @property
    def is_replaying(self) -> bool:
        replay = self.state.replay
        return bool(replay and (replay.results or replay.deferred) and not self.state.ending)

    @property
    def has_commit(self) -> bool:
        return bool(self.state.batch.effort or self.state.batch.events or self.state.batch.sought)

    @property
    def takes_input(self) -> bool:
        batch = self.state.batch
        return (
            not (self.state.agenda or batch.awaiting_time or batch.seat_request or self.is_replaying)
            and batch.effort < EFFORT_PER_COMMIT
        )

    def possible_inputs(self) -> list[Input]:
        """The inputs that could be the next to move the run. Two steps are enough to show a race."""
        if self.is_replaying or self.state.batch.opens_deferred:
            return ["unknown"]
        waiting, uncommitted = self.state.waiting, self.state.batch.opened
        committed = islice(waiting.values(), min(len(waiting) - len(uncommitted), 2))
        return [one for step in committed for one in step.inputs]

    def waits_only_for_jobs(self) -> bool:
        """Whether no step that has been committed can be moved by anything but the result of a job."""
        uncommitted = self.state.batch.opened
        return all(one.inputs == ["job"] for step_id, one in self.state.waiting.items() if step_id not in uncommitted)

    def has_work_for_a_stretch(self) -> bool:
        """Whether the next commit will leave the run with jobs, as far as can be told before its receipt."""
        requests = [opened.request for opened in self.state.batch.opened.values()]
        if not all(isinstance(request, EffectRequest | MessageRequest) for request in requests):
            return False
        return bool(self.state.jobs or requests) and not (self.state.ending or self.state.batch.timeouts)

    def take_commit(self, turn: StretchTurn | None = None) -> Commit:
        state, facts = self.state, self._machine.facts
        batch = self._committing = state.batch
        state.batch = Batch()
        state.commits += 1
        return Commit(
            run_id=facts.id,
            tenant=facts.tenant,
            number=state.commits - 1,
            events=batch.events,
            opened=list(batch.opened.values()),
            closed=batch.closed,
            state=state.variables if batch.variables_changed else None,
            ending=state.ending,
            effort=batch.effort,
            retries=batch.retries,
            starter=facts.started_by.id if facts.started_by.type == "member" else None,
            execution=facts.execution,
            keeps_records=self._machine.engine.keeps_records,
            reopens="undo" if state.undoing else "steps" if state.replay else None,
            sought=list(batch.sought.values()),
            unopened=batch.unopened,
            blamed=batch.blamed,
            undone=batch.undone,
            reversed=batch.reversed,
            migration=batch.migration,
            votes=batch.votes,
            seat_request=batch.seat_request,
            timeouts=batch.timeouts,
            business_days=list(batch.business_days.values()),
            credentials=batch.credentials,
            turn=turn,
        )

    def drop_commit(self, receipt: Receipt) -> None:
        """For a dry run: go on as if the commit had been stored."""
        self._committing, self.state.batch = self.state.batch, Batch()
        self.committed(receipt)

    def committed(self, receipt: Receipt) -> None:
        if (leave := self._committing.awaiting_time) and not self.state.ending:
            output = leave.output | {"decidedAt": format_timestamp(receipt.at)}
            self.state.agenda.appendleft(Leave(leave.step, leave.port, output, leave.place))
        machine = self._machine
        for step_id, opened in self._committing.opened.items():
            with flow.failing(machine, (waiting := self.state.waiting[step_id]).step):
                self._opened(waiting, opened, receipt)
        for step_id, timeout in self._committing.timeouts.items():
            if step := machine.open_step(step_id):
                with flow.failing(machine, step):
                    step.deadline_timer = machine.set_timer(end_of(timeout, receipt), step_id)
        tool_approvals.fail_if_unasked(machine, self._committing.opened)
        if self.state.replay:
            replay.take_results(self.state.replay, self._committing, receipt)
        if (request := self._committing.seat_request) and (asking := self.state.waiting.get(request.step_id)):
            with flow.failing(machine, asking.step):
                request_approval.take_reply(machine, asking, request, receipt)
        self._committing = Batch()
        # Closing the steps that storing has completed must not use up the effort meant for what follows them.
        self.state.batch.effort = min(self.state.batch.effort, 1)

    def _opened(self, waiting: Waiting, opened: StepOpened, receipt: Receipt) -> None:
        machine, step, lookup = self._machine, waiting.step, receipt.lookups.get(opened.step_id)
        if lookup is None:
            return machine.finish(step, "completed")
        if lookup.error:
            return machine.fail(step, lookup.error)
        waiting.recorded, waiting.opening = True, lookup.opening
        waiting.actor, waiting.token_hashes = lookup.actor, list(lookup.token_hashes)
        waiting.deliveries, waiting.work = list(lookup.deliveries), lookup.work
        for target in lookup.deliveries:
            machine.add_job("deliver", step, target)
        for target in lookup.nudges:
            machine.add_job("nudge", step, target, detached=True)
        if isinstance(opened.request, TimerRequest):
            return wait.start_clock(machine, waiting, opened.request, receipt)
        if waiting.ballot:
            return request_approval.opened(machine, waiting, lookup, receipt)
        return None if waiting.deliveries else self._delivered(waiting)

    def _delivered(self, waiting: Waiting) -> None:
        if waiting.work and waiting.needs_place:
            waiting.next_attempt = 1
            self.state.agenda.append(Proceed(waiting.step.id))
        elif waiting.work:
            self._machine.add_job(waiting.work, waiting.step)
        elif waiting.kind in ("message", "notice"):
            self._machine.finish(waiting.step, "completed")

    def answer(self, signal: Signal) -> bool:
        """Whether the signal concerned a waiting step. Raises ApiError for an output or a form that does not fit."""
        machine, waiting = self._machine, self.state.waiting.get(signal.step_id)
        if not (waiting and waiting.takes_answers):
            return False
        if waiting.kind == "approval":
            return request_approval.take_signal(machine, waiting, signal)
        actor = waiting.actor if hash_token(signal.token) in waiting.token_hashes else None
        if not (actor and isinstance(signal, CallbackSignal)):
            return False
        step, output = waiting.step, signal.output
        if output is not None and waiting.kind == "callback":
            output = checked_output(machine.output_fields(step) or {}, output)
        accepted = Accepted(actor=actor, fingerprint=fingerprint(signal), request_id=signal.request_id)
        machine.record_answer(step, signal, actor)
        machine.complete(step, output, signal.error, accepted)
        return True

    def job_done(self, job: Job, result: JobResult, now: datetime) -> bool:
        """Whether a step was waiting for the result."""
        machine, state = self._machine, self.state
        # A result can arrive while a migration replaces its step, and the new opening's job has the same key.
        if job.key not in state.jobs or state.jobs[job.key].opening != job.opening:
            return False
        del state.jobs[job.key]
        waiting = None if job.key in state.detached else state.waiting[job.step_id]
        retry = self._retry(waiting.step.node if waiting else state.detached[job.key], job)
        pause = None
        if result.error and result.retryable:
            pause = retry.pause(result.failures or job.attempt, job.run_id + job.key, result.retry_after)
        if result.again_after is not None:
            machine.set_timer(now + timedelta(seconds=result.again_after), job.step_id, job)
        elif pause is not None and result.error:
            at = now + timedelta(seconds=pause)
            machine.set_timer(at, job.step_id, job.model_copy(update={"attempt": job.attempt + 1}))
            if waiting and machine.engine.records_retries:
                self._record_retry(
                    waiting.step, PendingRetry(attempt=job.attempt, error=result.error, next_attempt_at=at)
                )
        elif waiting is None:
            del state.detached[job.key]
        elif result.gated_calls:
            with flow.failing(machine, waiting.step):
                tool_approvals.ask(machine, waiting, job, result.gated_calls)
        elif result.keeps_waiting:
            waiting.work = None
        elif job.kind == "deliver" and not result.error:
            waiting.deliveries.remove(job.target)
            if not waiting.deliveries:
                self._delivered(waiting)
        else:
            if waiting.kind == "callback" and not result.error:
                machine.record("answer.applied", waiting.step, actor=waiting.actor)
            machine.complete(waiting.step, result.output, result.error)
        return waiting is not None

    def _retry(self, node_id: str, job: Job) -> RetryPolicy:
        node = self.plan.nodes[node_id]
        if job.kind in EFFECT_TYPES:
            # A message's `retry` is for its deliveries, and not for the facade that responds to it.
            return policy_or_default(node.declared_retry() if node.type == job.kind else None)
        if written := node.declared_retry():
            return written.policy()
        if self.plan.steps is not None:
            return DEFAULT_RETRY
        return self._machine.engine.notice_retry if job.kind == "nudge" else NO_RETRY

    def _record_retry(self, step: Step, retry: PendingRetry) -> None:
        self.state.batch.retries[step.id] = retry
        message = f"{retry.error.message}; the next attempt is at {retry.next_attempt_at:%Y-%m-%dT%H:%M:%SZ}"
        self._machine.record("step.retrying", step, code=retry.error.code, message=message, attempt=retry.attempt)

    def next_timer(self) -> Timer | None:
        timers = self.state.timers
        while timers and not self._machine.counts(timers[0]):
            heapq.heappop(timers)
        return timers[0] if timers else None

    def fire_timer(self) -> bool:
        """Fire the `next_timer`, and say whether a step was waiting for it."""
        _, number, step_id, job = heapq.heappop(self.state.timers)
        if job:
            self.state.jobs[job.key] = job
            return job.key not in self.state.detached
        step = self._machine.open_step(step_id)
        assert step is not None
        if number == step.deadline_timer and agent_step_of(step_id):
            tool_approvals.timed_out(self._machine, step)
        elif number == step.deadline_timer:
            # Its record is fenced, so that a late answer is refused, and a child run is cancelled.
            self._note_timeout_of_frame(step)
            self._machine.close(step, None)
            self._machine.finish(step, "timed_out")
        elif self.state.waiting[step_id].ballot:
            request_approval.fire_timer(self._machine, self.state.waiting[step_id], number)
        else:
            self._machine.finish(step, self.state.waiting[step_id].port_on_time or "completed")
        return True

    def _note_timeout_of_frame(self, step: Step) -> None:
        if step.id in self.state.frames:
            approvals = (one.step.place for one in self.state.waiting.values() if one.kind == "approval")
            around = (frame.step.id for place in approvals for frame, _ in self._machine.frames_around(place))
            self._machine.note_unopened(step, "timed_out", held_approval=step.id in around)

    def skip_to_end(self, final: RunState) -> None:
        """Take the state in which another kernel has ended this run."""
        for field in fields(final):
            setattr(self.state, field.name, getattr(final, field.name))

    def abandon(self, ending: RunResult) -> None:
        """Stop a run whose record has been closed by other means, so that there is nothing to commit."""
        self._machine.end(ending)
        self.state.batch = self._committing = Batch()
        self.state.begun = True
