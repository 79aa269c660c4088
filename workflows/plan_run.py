"""The PlanRun workflow: a loop that feeds the kernel and carries out what it asks for.

A commit is a local activity where `local_commits.py` allows it. A slow local activity splits its workflow task in two,
and a replay sees only the second task's clock and its suggestion to continue as new. So nothing that leads to a local
activity may depend on the clock or on that suggestion.
"""

import asyncio
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import Any

from temporalio import workflow
from temporalio.common import RawValue, RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError

from loopplan.base.errors import ApiError
from loopplan.base.shapes import Failure, JsonObject, Model
from loopplan.model import messages
from loopplan.model.jobs import HEARTBEAT_TIMEOUT, INTERNAL, LONGEST_JOB, FinishedJob, Job, JobResult
from loopplan.model.messages import (
    Commit,
    IgnoredSignal,
    IgnoredSignals,
    MigrateSignal,
    ReassignSignal,
    Receipt,
    RunError,
    RunResult,
    RunStart,
    SignalRange,
    fingerprint,
)
from loopplan.model.verdict import delegate_in, hash_token
from workflows.checkpoint import Checkpoint, MigrationRequest
from workflows.details import describe
from workflows.idle import PackableRun
from workflows.kernel.engines import ENGINES
from workflows.kernel.kernel import Kernel
from workflows.kernel.state import RunState
from workflows.kernel.stretch import (
    JOBS_AT_ONCE,
    LARGEST_STATE_BYTES,
    Stretch,
    StretchEnd,
    StretchResult,
    StretchState,
    can_go_on,
    feed,
)
from workflows.local_commits import can_be_local
from workflows.signals import ReceivedSignal, read_signal

_IGNORED_SIGNALS_AT_ONCE = 200
_EFFORT_PER_EXECUTION = 250_000
"""A run continues as new after this much work, so that replaying its history fits in one workflow task."""
_FOR_EVER = RetryPolicy(initial_interval=timedelta(milliseconds=200), maximum_interval=timedelta(seconds=5))
_STORE_TIMEOUT = timedelta(seconds=60)


@workflow.defn(name=messages.RUN_WORKFLOW)
class PlanRun:
    @workflow.init
    def __init__(self, start: RunStart) -> None:
        # An exception here fails only the workflow task, which leaves a run that is too new to a newer worker.
        if start.engine not in ENGINES:
            raise RuntimeError(f"the run needs engine {start.engine}, which is newer than this worker")
        carried = Checkpoint.from_stored(start.carried) if start.carried else Checkpoint()
        self._id, self._execution, self._engine = start.run.id, start.run.execution, ENGINES[start.engine]
        self._run = PackableRun(start.model_copy(update={"carried": None}), carried.state)
        # The SDK keeps the argument for as long as the run is cached, which would defeat packing it.
        start.__dict__.update(input={}, plan="", carried=None)
        self._signals = deque(carried.arrivals)
        self._first_signal = self._signals_seen = carried.signals_seen
        self._effort = 0
        self._commits_when_idle: int | None = None
        self._results = deque(carried.results)
        self._running: dict[Job, asyncio.Task[None]] = {}
        self._ignored_signals: list[IgnoredSignal] = []
        self._timer: tuple[datetime, asyncio.Task[None]] | None = None
        self._last_fired = datetime.min.replace(tzinfo=UTC)
        self._cancel_requested = self._cancel_handled = self._has_input = self._should_continue_as_new = False

    @property
    def _kernel(self) -> Kernel:
        return self._run.kernel

    @workflow.signal(dynamic=True)
    def _on_signal(self, name: str, arguments: Sequence[RawValue]) -> None:
        self._signals.append(read_signal(self._signals_seen, name, arguments, self._engine))
        self._signals_seen += 1
        self._has_input = True

    @workflow.query(name=messages.COMMITS_QUERY)
    def _commits(self) -> int | None:
        """How many commits the run has stored, for comparing with its record. None while it is busy."""
        return self._commits_when_idle

    @workflow.run
    async def run(self, start: RunStart) -> JsonObject:
        loop = asyncio.create_task(self._drive_or_fail())
        while not loop.done():
            try:
                # Shielded, so that a cancellation queues behind a commit in flight.
                await asyncio.shield(loop)
            except asyncio.CancelledError:
                if self._cancel_requested:
                    raise
                self._cancel_requested = self._has_input = True
        ending = loop.result()
        if ending.status == "cancelled" and self._cancel_requested:
            raise asyncio.CancelledError
        if error := ending.error:
            raise ApplicationError(error.message, error.cause, type=error.code, non_retryable=True)
        return ending.output or {}

    async def _drive_or_fail(self) -> RunResult:
        """A bug in the kernel, or a commit that cannot be stored, would otherwise be retried for ever in silence."""
        try:
            return await self._drive()
        except Exception:
            workflow.logger.exception("the run cannot go on, and fails with `internal`")
            request = messages.CloseRun(run_id=self._id, ending=_BROKEN, execution=self._execution)
            await self._store(messages.CLOSE_RUN, request, "close the record: internal", bool, local=False)
            return _BROKEN

    async def _drive(self) -> RunResult:
        while (ending := await self._work_until_idle()) is None:
            self._commits_when_idle = self._kernel.state.commits
            with self._run.idle():
                await workflow.wait_condition(lambda: self._has_input)
            self._commits_when_idle = None
        return ending

    async def _work_until_idle(self) -> RunResult | None:
        while True:
            # A migration replaces them.
            kernel, state = self._kernel, self._kernel.state
            self._has_input = False
            if self._cancel_requested and not self._cancel_handled:
                await self._close(_CANCELLED)
                self._cancel_handled = True
            kernel.advance()
            if undisturbed := self._nothing_can_race():
                self._take_results()
            possible = [] if undisturbed and kernel.has_commit else kernel.possible_inputs()
            took_input = self._take_inputs(len(possible))
            if committing := kernel.has_commit:
                local = can_be_local(possible, took_input=took_input, timer_pending=bool(kernel.next_timer()))
                if local and self._is_worth_a_stretch():
                    await self._run_stretch()
                else:
                    await self._commit(kernel.take_commit(), local=local)
            if self._ignored_signals:
                await self._record_ignored_signals()
                continue
            if self._needs_signal_times():
                await self._look_up_signal_times()
                continue
            if not committing and (migration := self._next_migration()) and not self._results:
                await self._migrate(migration)
                continue
            if idle := not (committing or self._signals or self._results or self._due(self._now())):
                self._check_history_size()
            should_continue_as_new = (
                self._should_continue_as_new or self._effort > _EFFORT_PER_EXECUTION
            ) and not self._cancel_requested
            self._reconcile_activities(launch=not should_continue_as_new)
            if state.ending and not (state.detached or self._signals):
                workflow.set_current_details(describe(self._id, workflow.info().namespace, kernel))
                return state.ending
            if should_continue_as_new and not self._running:
                self._continue_as_new()
            if idle:
                self._reconcile_timer()
                workflow.set_current_details(describe(self._id, workflow.info().namespace, kernel))
                return None

    def _nothing_can_race(self) -> bool:
        """Whether every input that could move the run is in hand: no activity is running, and no answer is awaited."""
        return self._engine.shares_activities and not self._running and can_go_on(self._kernel)

    def _take_results(self) -> None:
        while self._results and self._kernel.takes_input:
            self._kernel.job_done(*self._results.popleft(), self._now())
            self._kernel.advance()

    def _is_worth_a_stretch(self) -> bool:
        kernel = self._kernel
        is_small = kernel.state.estimated_bytes <= LARGEST_STATE_BYTES
        return is_small and kernel.has_work_for_a_stretch() and not self._results and self._nothing_can_race()

    async def _run_stretch(self) -> None:
        kernel, start = self._kernel, self._run.start
        state = StretchState(input=start.input, state=kernel.state).model_dump_json()
        summary = _listed("run from", list(kernel.state.batch.opened or kernel.state.waiting))
        stretch = Stretch(run=start.run, engine=start.engine, state=state)
        result = (await self._store(messages.RUN_STRETCH, stretch, summary, RawValue, local=True)).payload.data
        if final := self._final_state(result):
            return kernel.skip_to_end(final)
        for turn, receipt in StretchResult.from_stored(result).turns:
            if turn:
                feed(kernel, turn.finished, turn.at)
            await self._take_receipt(kernel.take_commit(), receipt)
        return None

    def _final_state(self, result: bytes) -> RunState | None:
        return StretchEnd.from_stored(result).final

    def _take_inputs(self, possible: int) -> bool:
        """Feed the kernel the inputs that may go into the next commit, and say whether any concerned a step."""
        kernel, took_input = self._kernel, False
        # A signal may answer a step that a crashed attempt at this very commit opened, so it waits behind the commit.
        if not possible and kernel.has_commit:
            return False
        while kernel.takes_input and self._take_one(racing=possible > 1):
            kernel.advance()
            took_input = True
            if possible == 1:
                break
        return took_input

    def _take_one(self, *, racing: bool) -> bool:
        """Feed inputs until one concerns a waiting step. Signals go last: only they can be caused by a commit."""
        kernel = self._kernel
        while len(self._ignored_signals) < _IGNORED_SIGNALS_AT_ONCE:
            if self._results:
                concerned = kernel.job_done(*self._results.popleft(), self._now())
            elif self._needs_signal_times():
                return False
            elif self._due(self._time_of_next_signal(racing=racing)):
                concerned = kernel.fire_timer()
            elif self._signals and not self._next_migration():
                concerned = self._answer(self._signals.popleft())
            else:
                return False
            if concerned:
                return True
        return False

    def _next_migration(self) -> MigrateSignal | None:
        """A migration waits at the head of the signals until all that came before it has been stored."""
        state = self._kernel.state
        return self._signals[0].migration if self._signals and not (state.ending or state.undoing) else None

    async def _migrate(self, signal: MigrateSignal) -> None:
        """The signals behind it stay where they are, and go to the run on its new version."""
        request = MigrationRequest(run=self._run.start.run, signal=signal, state=self._kernel.state)
        summary = f"move to version {signal.version}"
        start = await self._store(messages.PREPARE_MIGRATION, request, summary, RunStart | None, local=False)
        self._signals.popleft()
        if start:
            self._run = PackableRun(
                start.model_copy(update={"carried": None}), Checkpoint.from_stored(start.carried).state
            )

    def _needs_signal_times(self) -> bool:
        """Whether a deadline has passed while the next signal was waiting, so that only their times can order them.

        Temporal hands a worker all signals before all timers, whatever their real order was.
        """
        if not (self._signals and self._signals[0].received_at is None and self._due(self._now())):
            return False
        timer = self._kernel.next_timer()
        return not self._replays_senders_times() and timer is not None and timer[3] is None

    def _replays_senders_times(self) -> bool:
        """Asked anew for each signal, so that an old run stops believing senders as soon as its replay is over."""
        received = self._signals[0]
        may_have = self._engine.believed_senders_times and received.received_at is None
        return may_have and not workflow.patched(f"server-time-of-signal-{received.number}")

    def _time_of_next_signal(self, *, racing: bool) -> datetime:
        now = self._now()
        if not (self._signals and self._due(now)):
            return now
        received = self._signals[0]
        if self._replays_senders_times():
            return min(now, received.signal.sent_at or now) if racing and received.signal else now
        return min(now, received.received_at or now)

    async def _look_up_signal_times(self) -> None:
        wanted = SignalRange(
            run_id=workflow.info().workflow_id,
            execution_id=workflow.info().run_id,
            first_in_execution=self._first_signal,
            start=self._signals[0].number,
            end=self._signals_seen,
        )
        summary = "order signals and a deadline"
        found = await self._store(messages.SIGNAL_TIMES, wanted, summary, list[datetime], local=False)
        timed = [self._signals.popleft().model_copy(update={"received_at": at}) for at in found]
        self._signals.extendleft(reversed(timed))

    async def _record_ignored_signals(self) -> None:
        ignored_signals = IgnoredSignals(
            run_id=self._id,
            execution=self._execution,
            signals=self._ignored_signals,
            commits=self._kernel.state.commits,
        )
        self._ignored_signals = []
        summary = "record signals that changed nothing"
        await self._store(
            messages.RECORD_IGNORED_SIGNALS, ignored_signals, summary, local=not self._kernel.next_timer()
        )

    def _answer(self, received: ReceivedSignal) -> bool:
        ignored = IgnoredSignal(number=received.number, problem=received.problem)
        if received.migration:
            ignored = IgnoredSignal(
                number=received.number, code="run.finished", problem="the run ended before it could be migrated"
            )
        if signal := received.signal:
            told: JsonObject = {}
            try:
                if self._kernel.answer(signal):
                    return True
            except ApiError as refusal:
                told = {"code": refusal.code.replace("request.invalid", "signal.malformed"), "problem": refusal.message}
            if isinstance(signal, ReassignSignal):
                told = {"code": "step.fenced", "problem": "a reassignment came for a step that is no open approval"}
            else:
                told |= {"step_id": signal.step_id, "fingerprint": fingerprint(signal)}
                told |= {"token_hash": hash_token(signal.token), "delegate": delegate_in(signal.token)}
            ignored = ignored.model_copy(update=told)
        self._ignored_signals.append(ignored)
        return False

    async def _commit(self, commit: Commit, *, local: bool) -> None:
        await self._take_receipt(
            commit, await self._store(messages.COMMIT, commit, _summary(commit), Receipt, local=local)
        )

    async def _take_receipt(self, commit: Commit, receipt: Receipt) -> None:
        self._effort += commit.effort if self._engine.bounds_work else 0
        if receipt.refused == "diverged":
            await self._close(_DIVERGED)
            self._kernel.abandon(_DIVERGED)
        elif receipt.refused == "closed":
            # Whoever closed the record also cancels the workflow. Waiting for that lets Temporal show it as cancelled.
            with suppress(TimeoutError):
                await workflow.wait_condition(lambda: self._cancel_requested, timeout=60)
            self._kernel.abandon(_CANCELLED)
        else:
            self._kernel.committed(receipt)

    async def _close(self, ending: RunResult) -> None:
        """Close the record, unless a commit, perhaps that of a crashed attempt, has already ended the run."""
        request = messages.CloseRun(run_id=self._id, ending=ending, execution=self._execution)
        if await self._store(messages.CLOSE_RUN, request, f"close the record: {ending.status}", bool, local=True):
            self._kernel.abandon(ending)

    async def _store(self, name: str, argument: Model, summary: str, kind: Any = None, *, local: bool) -> Any:
        options: dict[str, Any] = {"start_to_close_timeout": _STORE_TIMEOUT, "retry_policy": _FOR_EVER}
        options |= {"summary": summary, "result_type": kind}
        if local:
            result = await workflow.execute_local_activity(name, argument, **options)
            self._check_history_size()
            return result
        self._check_history_size()
        return await workflow.execute_activity(name, argument, heartbeat_timeout=timedelta(seconds=5), **options)

    def _check_history_size(self) -> None:
        """Only where no local activity can be the first thing that this workflow task does."""
        self._should_continue_as_new = workflow.info().is_continue_as_new_suggested()

    def _reconcile_activities(self, *, launch: bool) -> None:
        wanted, running = self._kernel.state.jobs, self._running
        dropped = [running.pop(job) for job in list(running) if wanted.get(job.key) != job]
        for task in dict.fromkeys(dropped):
            if task not in running.values():
                task.cancel()
        finished = {job for job, _ in self._results}
        due = (job for job in wanted.values() if job not in running and job not in finished)
        new = list(islice(due, max(JOBS_AT_ONCE - len(running), 0))) if launch else []
        for jobs in [new] if new and self._engine.shares_activities else [[job] for job in new]:
            running.update(dict.fromkeys(jobs, asyncio.create_task(self._do(jobs))))

    async def _do(self, jobs: list[Job]) -> None:
        try:
            results = await self._results_of(jobs)
        except ActivityError as error:
            is_bug = isinstance(error.cause, ApplicationError) and error.cause.type == INTERNAL.code
            failure = INTERNAL if is_bug else Failure(code="job.failed", message=str(error.cause)[:1000])
            results = dict.fromkeys(jobs, JobResult(error=failure))
        # A job that has no result yet goes on, and the next activity waits for it.
        for job in jobs:
            if self._running.pop(job, None):
                self._results += [(job, results[job])] if job in results else []
                self._has_input = True

    async def _results_of(self, jobs: list[Job]) -> dict[Job, JobResult]:
        job, options = jobs[0], dict[str, Any](start_to_close_timeout=LONGEST_JOB, retry_policy=_FOR_EVER)
        summary = _listed(job.kind, [one.step_id for one in jobs]) + f", attempt {job.attempt}" * (len(jobs) == 1)
        options |= {"heartbeat_timeout": HEARTBEAT_TIMEOUT, "summary": summary}
        if not self._engine.shares_activities:
            return {job: await workflow.execute_activity(job.kind, job, result_type=JobResult, **options)}
        finished = await workflow.execute_activity(messages.RUN_JOBS, jobs, result_type=list[FinishedJob], **options)
        return {one.job: one.result for one in finished}

    def _now(self) -> datetime:
        return max(workflow.now(), self._last_fired)

    def _due(self, moment: datetime) -> bool:
        timer = self._kernel.next_timer()
        return timer is not None and timer[0] <= moment

    def _reconcile_timer(self) -> None:
        """One Temporal timer stands for the earliest of the run's."""
        wanted = self._kernel.next_timer()
        if self._timer and not (wanted and wanted[0] == self._timer[0]):
            self._timer[1].cancel()
            self._timer = None
        if wanted and not self._timer:
            at, _, step_id, job = wanted
            self._timer = (
                at,
                asyncio.create_task(self._sleep_until(at, f"{step_id[-150:]}: {'retry' if job else 'wait'}")),
            )

    async def _sleep_until(self, at: datetime, summary: str) -> None:
        await workflow.sleep(max(at - workflow.now(), timedelta(milliseconds=1)), summary=summary)
        self._last_fired, self._timer, self._has_input = at, None, True

    def _continue_as_new(self) -> None:
        carried = Checkpoint(
            state=self._kernel.state,
            arrivals=list(self._signals),
            signals_seen=self._signals_seen,
            results=list(self._results),
        )
        workflow.continue_as_new(self._run.start.model_copy(update={"carried": carried.model_dump_json()}))


def _listed(what: str, step_ids: list[str]) -> str:
    more = f" and {len(step_ids) - 2} more" if len(step_ids) > 2 else ""
    return f"{what}: {', '.join(step_id[-70:] for step_id in step_ids[:2])}{more}"


def _summary(commit: Commit) -> str:
    news = [f"{closed.step_id} {closed.port or 'fenced'}" for closed in commit.closed[:2]]
    news += [f"{opened.step_id} opened" for opened in commit.opened[:2]]
    news += [f"run {commit.ending.status}"] if commit.ending else []
    return ", ".join(news)[:190] or f"{len(commit.events)} steps"


_CANCELLED = RunResult(status="cancelled", error=RunError(code="run.cancelled", message="cancelled through Temporal"))
_DIVERGED = RunResult(status="failed", error=messages.DIVERGED)
_BROKEN = RunResult(status="failed", error=RunError(code=INTERNAL.code, message=INTERNAL.message))
