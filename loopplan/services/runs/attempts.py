"""The one way in which an effect is performed: messages, HTTP calls, tools, models and state writes all come here.

An attempt runs as a background task of the worker, and not inside an activity. An activity only starts attempts and
waits for some of them. One activity can therefore serve hundreds of calls, and can hand back the results that are
ready while the slow calls go on. Whichever activity comes next, on any worker, finds those through their records:

1. The effect prepares, and waits for room if its receiver is busy. None of this is visible outside.
2. `Attempt.begin` inserts the attempt's record. Only one process can, and without that mark there is no call. It then
   reads the step again, so that a run which has been cancelled makes no further call.
3. The effect happens. Meanwhile its holder renews the mark every few seconds.
4. The result is stored in the record.

Another process that finds a mark waits for the result. If the mark expires first, its holder has died. An effect that
is safe to repeat is then taken over, as the same attempt. Any other fails, because it may have happened.

A stretch saves two round trips on each call. It can start an attempt just before the commit that opens its step, so
that the mark is part of that commit, and it stores the result with the next one.
"""

import asyncio
import logging
import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import Context
from datetime import datetime, timedelta
from functools import partial

from loopplan.base import clock, jsontext, limits, logs
from loopplan.base.batcher import Batcher
from loopplan.base.errors import ApiError
from loopplan.base.lru_cache import LruCache
from loopplan.base.shapes import Failure
from loopplan.connectors.bulkhead import Throttled
from loopplan.connectors.failures import DeliveryFailed
from loopplan.infra.fairness import SMALL_TASK
from loopplan.infra.outages import Bug, is_outage, persistently, retry_bugs
from loopplan.language.steps.registry import EFFECT_TYPES
from loopplan.model.jobs import FENCED, INTERNAL, AttemptRecord, FinishedJob, Job, JobResult
from loopplan.model.messages import Receipt
from loopplan.model.runs import StepRecord
from loopplan.services.container import Services
from loopplan.store import attempts, steps, traces
from loopplan.store.changes import SWEEP_SECONDS
from loopplan.store.database import StoreError

log = logging.getLogger(__name__)

_HELD_FOR = timedelta(seconds=10)
_WATCHED_AFTER_SECONDS = 0.25
"""Most calls are over by then, and so never pay for listening to their step."""
_EXPECTED_BYTES = 4 * limits.MIB


class _Taken(Exception):
    """Another holder has marked the attempt."""


class _Unwanted(Exception):
    """The step has stopped waiting."""


class PendingCommit:
    """A commit that is about to open steps. Attempts that reach `begin` in time put their marks in it."""

    def __init__(self) -> None:
        self.marks: list[AttemptRecord] | None = []
        """None once it is too late."""
        self.receipt: Receipt | None = None
        self.ended = asyncio.Event()


class Attempt:
    """What an effect is given: its step, and the way to mark its start."""

    def __init__(self, services: Services, job: Job, step: StepRecord, pending: PendingCommit | None) -> None:
        self.services, self.job, self.step = services, job, step
        self._pending = pending
        self.record: AttemptRecord | None = None
        self.wanted: Callable[[StepRecord], bool] = lambda latest: latest.status == "waiting"
        """Whether the effect should still happen, given its step's latest record."""

    async def begin(self, *, if_interrupted: Failure | None = None, acts: bool = False) -> None:
        """Call this just before the effect, and let its exceptions pass.

        An effect that must not happen twice gives `if_interrupted`. One that changes another system `acts`.
        """
        if self.record and self.record.if_interrupted:
            raise RuntimeError("an effect that may have happened was about to be repeated")
        was_in_commit = await self.mark(if_interrupted, acts)
        if not (was_in_commit or await persistently(self.is_wanted)):
            raise _Unwanted

    async def mark(self, if_interrupted: Failure | None = None, acts: bool = False) -> bool:
        """Whether the mark was stored together with the step, which proves that the run was still open."""
        if self.record:
            return False
        now = clock.now()
        record = AttemptRecord(
            job=self.job,
            holder=secrets.token_hex(6),
            started_at=now,
            held_until=now + _HELD_FOR,
            if_interrupted=if_interrupted,
            acts=acts,
        )
        is_in_commit = False
        if pending := self._pending:
            if pending.marks is not None:
                pending.marks.append(record)
                is_in_commit = True
            await pending.ended.wait()
            is_in_commit &= bool(pending.receipt and not pending.receipt.is_repeat)
        if not (is_in_commit or await persistently(partial(attempts.mark, self.services.db, record))):
            raise _Taken
        self.record = record
        return is_in_commit

    def opened_at(self) -> datetime:
        """The time in the step's stored record, which a step that was started early does not have."""
        return self._pending.receipt.at if self._pending and self._pending.receipt else self.step.created_at

    async def is_wanted(self) -> bool:
        if self._pending:
            await self._pending.ended.wait()
        status = await steps.status(self.services.db, self.job.run_id, self.job.step_id, self.job.opening)
        is_unchanged = status == self.step.status
        return bool(status) and self.wanted(
            self.step if is_unchanged else self.step.model_copy(update={"status": status})
        )


Effect = Callable[[Attempt], Awaitable[JobResult]]
"""It may raise ApiError to fail the attempt, or Throttled to be asked again later."""


class RunningJob:
    """A job that this process is making an attempt at, or is watching another process make one."""

    task: asyncio.Task[None]

    def __init__(self, job: Job, pending: PendingCommit | None) -> None:
        self.job, self.pending = job, pending
        self.result: asyncio.Future[JobResult] = asyncio.get_running_loop().create_future()
        """It fails with Throttled or an outage if there is no result yet. The job can then be started again."""
        self.committed: asyncio.Future[bool] | None = None
        """A stretch sets this to offer to store the result with its next commit, and resolves it to whether it did."""
        self.attempt: Attempt | None = None


class Attempts:
    def __init__(self, services: Services) -> None:
        self._services, self._db = services, services.db
        self._running: dict[Job, RunningJob] = {}
        self._expected = LruCache[Job, StepRecord](_EXPECTED_BYTES)
        self._store = Batcher(partial(attempts.finish, self._db), 8 * limits.MIB, jsontext.size)
        self._idle = asyncio.Event()
        services.repeat(self._renew, _HELD_FOR.total_seconds() / 4)

    def expect(self, step: StepRecord) -> None:
        """Keep a step that has just been stored, so that its first attempt need not read it back."""
        if step.request.kind in EFFECT_TYPES:
            job = Job(kind=step.request.kind, run_id=step.run_id, step_id=step.step_id, opening=step.opening)
            if job not in self._running:
                self._expected.keep(job, step, 1000 + jsontext.size([step.request, step.input]))

    def start(
        self, job: Job, effect: Effect, step: StepRecord | None = None, pending: PendingCommit | None = None
    ) -> RunningJob:
        """With `pending`, the step has yet to be stored, and the caller must go on to call `committed`."""
        if job not in self._running:
            running = self._running[job] = RunningJob(job, pending)
            # The attempt outlives the activity that starts it, so it must not inherit that activity's context.
            work = self._run(running, effect, step or self._expected.pop(job))
            running.task = Context().run(self._services.spawn, work)
        return self._running[job]

    def committed(self, pending: PendingCommit, started: list[RunningJob], receipt: Receipt | None) -> None:
        """Let the attempts go on if their steps have been stored, and drop them if not."""
        pending.receipt = receipt
        pending.ended.set()
        for running in started if not receipt or receipt.refused else ():
            if running.pending is pending and self._running.get(running.job) is running:
                del self._running[running.job]
                running.task.cancel()
                running.result.cancel()

    async def drain(self, seconds: float) -> None:
        """For a worker that is stopping: let the calls that it has begun end, and store their results."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self._marks():
                    self._idle.clear()
                    await self._idle.wait()

    async def _run(self, running: RunningJob, effect: Effect, step: StepRecord | None) -> None:
        job = running.job
        logs.SUBJECT.set(lambda: {"activity": job.kind, "runId": job.run_id, "stepId": job.step_id})
        try:
            result, is_new = await self._result(running, effect, step)
            if running.committed and not running.committed.done():
                running.result.set_result(result)
                is_new = is_new and not await running.committed
            if is_new:
                await persistently(partial(self._store, FinishedJob(job=job, result=result)))
            if not running.result.done():
                running.result.set_result(result)
        except Exception as error:
            if running.attempt and running.attempt.record:
                with suppress(StoreError):
                    await attempts.hold_until(self._db, [running.attempt.record], clock.now())
            if not running.result.done():
                running.result.set_exception(error)
                running.result.exception()  # Nobody may be waiting, and that is no fault.
        finally:
            running.result.cancel()
            if self._running.get(job) is running:
                del self._running[job]
            self._idle.set()

    async def _result(self, running: RunningJob, effect: Effect, step: StepRecord | None) -> tuple[JobResult, bool]:
        """The attempt's result, and whether it has yet to be stored."""
        job, pending, may_be_marked = running.job, running.pending, step is None
        while True:
            if may_be_marked and (record := await self._when_let_go(job)):
                if record.result:
                    return record.result, False
                if record.if_interrupted:
                    return JobResult(error=record.if_interrupted), True
            if not (step := step or await steps.get(self._db, job.run_id, job.step_id)) or step.opening != job.opening:
                return FENCED, False
            await self._services.fair_share.wait_turn(step.tenant, SMALL_TASK / 2)
            attempt = running.attempt = Attempt(self._services, job, step, pending)
            with suppress(_Taken), await traces.attempt(self._db, job, attempt.opened_at) as span:
                began = time.perf_counter()
                result = await self._make(attempt, effect)
                self._report(job, result, time.perf_counter() - began)
                traces.note_result(span, result)
                # An attempt that ended before its effect is recorded too, unless another holder has got further.
                await attempt.mark()
                return result, True
            step, pending, may_be_marked = None, None, True

    def _report(self, job: Job, result: JobResult, seconds: float) -> None:
        outcome = "failed" if result.error else "completed"
        self._services.instruments.attempts.labels(job.kind, outcome).observe(seconds)
        log.info("attempt %d %s in %.1f ms", job.attempt, outcome, seconds * 1000)

    async def _when_let_go(self, job: Job) -> AttemptRecord | None:
        """The attempt's record, if it has one, once it has a result or its holder has died."""
        while True:
            with self._db.changes.listen(steps.step_topic(job.run_id, job.step_id)) as announced:
                record = await attempts.get(self._db, job)
                if not record or record.result or (left := (record.held_until - clock.now()).total_seconds()) <= 0:
                    return record
                await announced.wait(min(left, SWEEP_SECONDS))

    async def _make(self, attempt: Attempt, effect: Effect) -> JobResult:
        stop, watcher = asyncio.timeout(None), None

        def watch() -> None:
            nonlocal watcher
            watcher = self._services.spawn(self._stop_when_unwanted(attempt, stop))

        timer = asyncio.get_running_loop().call_later(_WATCHED_AFTER_SECONDS, watch)
        try:
            async with stop:
                return await retry_bugs(partial(effect, attempt), expected=(ApiError, Throttled, _Taken, _Unwanted))
        except _Unwanted:
            return FENCED.model_copy(update={"did_nothing": True})
        except TimeoutError:
            if not stop.expired():
                raise
            return FENCED
        except DeliveryFailed as error:
            return error.as_result()
        except ApiError as error:
            if is_outage(error):
                raise
            return JobResult(error=Failure.of(error))
        except Bug:
            return JobResult(error=INTERNAL)
        finally:
            timer.cancel()
            if watcher:
                watcher.cancel()

    async def _stop_when_unwanted(self, attempt: Attempt, stop: asyncio.Timeout) -> None:
        """A call that changes another system is left to finish, so that its record says what came of it."""
        topic = steps.step_topic(attempt.job.run_id, attempt.job.step_id)
        while True:
            with self._db.changes.listen(topic) as announced:
                if not await persistently(attempt.is_wanted):
                    break
                await announced.wait(SWEEP_SECONDS)
        if not (attempt.record and attempt.record.acts):
            stop.reschedule(0)

    def _marks(self) -> list[AttemptRecord]:
        return [one.attempt.record for one in self._running.values() if one.attempt and one.attempt.record]

    async def _renew(self) -> None:
        now = clock.now()
        if slow := [record for record in self._marks() if now - record.started_at > _HELD_FOR / 8]:
            await attempts.hold_until(self._db, slow, now + _HELD_FOR)
