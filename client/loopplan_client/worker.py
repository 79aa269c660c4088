"""A worker, which claims an agent's steps and runs a function for each.

The thread that calls `run` claims the steps. Each step then gets two threads: one runs the task and reports its
result, and the other sends heartbeats. Async tasks share one event loop, which has a thread of its own. So a task
that blocks, even an async one, delays no heartbeat.
"""

import asyncio
import inspect
import json
import logging
import math
import signal
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

from loopplan_client.client import Client, Fields, as_json
from loopplan_client.errors import ClaimLost, LoopplanError, TaskError
from loopplan_client.models import AnswerOutcome, ClaimedItem, JsonObject
from loopplan_client.transport import Backoff, is_worth_retrying

log = logging.getLogger(__name__)

_CLAIM_WAIT_SECONDS = 2
"""A stopping worker lets its last claim return, so that no step is left claimed and undone. Hence the short wait."""
_STOP_CHECK_SECONDS = 0.2
_MOST_IN_A_CLAIM = 100
_MESSAGE_CHARACTERS = 10_000
_OUTPUT_INVALID = "callback.output_invalid"


@dataclass(frozen=True)
class Step:
    """What a task is given."""

    run_id: str
    step_id: str
    node_id: str
    plan: str
    text: str
    input: JsonObject
    idempotency_key: str
    """It is the same each time that this step is claimed. Pass it to whatever must not act twice."""
    output_schema: JsonObject | None = None
    lost: threading.Event = field(default_factory=threading.Event, repr=False, compare=False)
    """It is set once the step has ended, or another worker has taken it."""

    def raise_if_lost(self) -> None:
        """Python cannot safely interrupt a thread, so a long plain function should call this now and then."""
        if self.lost.is_set():
            raise ClaimLost


Task = Callable[[Step], Fields | Awaitable[Fields | None] | None]
AnyTask = TypeVar("AnyTask", bound=Task)


class Worker:
    """Works as the agent whose key it has, on up to `concurrency` steps at once.

    If the process dies, other workers get its steps within `lease_seconds`.
    """

    def __init__(
        self, url: str | None = None, key: str | None = None, *, concurrency: int = 10, lease_seconds: float = 60
    ) -> None:
        if concurrency < 1:
            raise ValueError("concurrency must be at least 1")
        # The worker does its own retrying, because it must notice a stop or a lost claim between the attempts.
        self._client = Client(url, key, retry_seconds=0)
        self._concurrency, self._lease_seconds = concurrency, lease_seconds
        self._tasks: dict[str, Task] = {}
        self._busy = 0
        self._step_ended = threading.Condition()
        # This is no Event, because a signal handler that takes a lock can deadlock the thread that it interrupts.
        self._stopping = False

    def task(self, node_id: str) -> Callable[[AnyTask], AnyTask]:
        """Register a function, async or plain, for the steps of the node with this id."""
        if not isinstance(node_id, str):
            raise TypeError('name the node, as in @worker.task("charge")')

        def register(function: AnyTask) -> AnyTask:
            if node_id in self._tasks:
                raise ValueError(f'the node "{node_id}" already has a task')
            self._tasks[node_id] = function
            return function

        return register

    def run(self) -> None:
        """Work until SIGTERM, Ctrl-C or `stop`, and then finish the steps in hand. A second signal does not wait."""
        if not self._tasks:
            raise ValueError("the worker has no tasks; register one with @worker.task")
        with self._stopped_by_signals(), _event_loop() as loop:
            try:
                self._claim_until_stopped(loop)
            except Exception:
                self._finish()
                raise
            self._finish()

    def stop(self) -> None:
        """Make `run` finish the steps in hand and return. Any thread may call this."""
        self._stopping = True

    def _claim_until_stopped(self, loop: asyncio.AbstractEventLoop) -> None:
        backoff = Backoff(math.inf)
        while True:
            with self._step_ended:
                self._step_ended.wait_for(lambda: self._busy < self._concurrency, _STOP_CHECK_SECONDS)
                room = min(self._concurrency - self._busy, _MOST_IN_A_CLAIM)
            if self._stopping:
                return
            if not room:
                continue
            try:
                items = self._client.claim(
                    node_ids=self._tasks, limit=room, wait=_CLAIM_WAIT_SECONDS, lease_seconds=self._lease_seconds
                )
            except LoopplanError as error:
                if not is_worth_retrying(error):
                    raise
                log.warning("cannot claim work, and will try again: %s", error)
                backoff.pause(error.retry_after)
                continue
            backoff.reset()
            for item in items:
                job = _Job(self._client, item, self._tasks[item.node_id], loop, self._lease_seconds, self._is_stopping)
                with self._step_ended:
                    _start_thread(self._see_through, job)
                    self._busy += 1

    def _see_through(self, job: "_Job") -> None:
        try:
            job.run()
        finally:
            with self._step_ended:
                self._busy -= 1
                self._step_ended.notify()

    def _is_stopping(self) -> bool:
        return self._stopping

    def _finish(self) -> None:
        self.stop()
        with self._step_ended:
            while self._busy:
                self._step_ended.wait(_STOP_CHECK_SECONDS)
        self._client.close()

    @contextmanager
    def _stopped_by_signals(self) -> Iterator[None]:
        def restore() -> None:
            for number, handler in previous.items():
                signal.signal(number, handler)

        def on_signal(*_: object) -> None:
            self.stop()
            restore()

        # Only the main thread may handle signals.
        numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        previous = {number: signal.getsignal(number) for number in numbers}
        for number in numbers:
            signal.signal(number, on_signal)
        try:
            yield
        finally:
            restore()


class _Job:
    """One claimed step, from the start of its task until the server has its result."""

    def __init__(
        self,
        client: Client,
        item: ClaimedItem,
        task: Task,
        loop: asyncio.AbstractEventLoop,
        lease_seconds: float,
        is_stopping: Callable[[], bool],
    ) -> None:
        self._client, self._claim_id, self._task, self._loop = client, item.claim_id, task, loop
        self._lease_seconds, self._is_stopping = lease_seconds, is_stopping
        self._name = f"step {item.step_id} of {item.run_id}"
        self._awaiting: asyncio.Task[Any] | None = None
        self._step = Step(
            run_id=item.run_id,
            step_id=item.step_id,
            node_id=item.node_id,
            plan=item.plan,
            text=item.text,
            input=item.input,
            idempotency_key=item.client_message_id,
            output_schema=item.output_schema,
        )

    def run(self) -> None:
        working, step = _start_thread(self._work), self._step
        pause = interval = self._lease_seconds / 3
        while True:
            working.join(None if step.lost.is_set() else pause)
            if not working.is_alive():
                return
            try:
                self._client.heartbeat(step.run_id, step.step_id, self._claim_id, timeout=min(max(interval, 2), 30))
                pause = interval
            except LoopplanError as error:
                # A 404 from loopplan itself means that the run has been deleted.
                if error.status == 410 or error.code == "not_found":
                    step.lost.set()
                    self._loop.call_soon_threadsafe(self._cancel)
                else:
                    # The task goes on: while the server is away, no other worker can claim the step either.
                    log.warning("a heartbeat for %s failed: %s", self._name, error)
                    pause = min(interval, 1)

    def _cancel(self) -> None:
        if self._awaiting:
            self._awaiting.cancel()

    def _work(self) -> None:
        result: JsonObject | TaskError
        try:
            returned = self._task(self._step)
            result = _as_output(self._await(returned) if inspect.isawaitable(returned) else returned)
        except TaskError as error:
            result = error
        except BaseException as error:
            # Even `sys.exit` must end in a report, or the step would be claimed and run again for ever.
            if not self._step.lost.is_set():
                log.exception("the task for %s failed", self._name)
            result = TaskError("task.failed", f"{type(error).__name__}: {error}")
        if self._step.lost.is_set():
            log.warning("%s has ended or has gone to another worker, so its result is dropped", self._name)
        else:
            self._report(result)

    def _await(self, awaitable: Awaitable[Any]) -> Any:
        done: Future[Any] = Future()

        async def run() -> None:
            self._awaiting = asyncio.current_task()
            if self._step.lost.is_set():
                self._cancel()
            try:
                done.set_result(await awaitable)
            except BaseException as error:
                # It is handed to the step's thread, because a SystemExit here would end every task's loop.
                done.set_exception(error)

        asyncio.run_coroutine_threadsafe(run(), self._loop)
        return done.result()

    def _report(self, result: JsonObject | TaskError) -> None:
        backoff, patience = Backoff(math.inf), time.monotonic() + self._lease_seconds
        while not self._step.lost.is_set():
            try:
                if self._send(result) == "pending":
                    # The step stays in the inbox until the run takes the result, so the claim has to be kept.
                    while not (self._is_stopping() or self._step.lost.wait(_STOP_CHECK_SECONDS)):
                        pass
                return
            except LoopplanError as error:
                if error.status in (413, 422) and not isinstance(result, TaskError):
                    log.error("the output of %s was refused: %s", self._name, error)
                    result = TaskError(_OUTPUT_INVALID, error.message)
                elif error.is_temporary and not (self._is_stopping() and time.monotonic() > patience):
                    backoff.pause(error.retry_after)
                else:
                    log.warning("the result of %s was not accepted: %s", self._name, error)
                    return

    def _send(self, result: JsonObject | TaskError) -> AnswerOutcome:
        step, key = self._step, self._claim_id
        if isinstance(result, TaskError):
            message = str(result.message)[:_MESSAGE_CHARACTERS].encode(errors="replace").decode()
            return self._client.report_error(step.run_id, step.step_id, result.code, message, idempotency_key=key)
        return self._client.call_back(step.run_id, step.step_id, result, idempotency_key=key)


def _as_output(returned: object) -> JsonObject:
    """Whether the output has the fields that the node declares is for the server to say."""
    try:
        output = {} if returned is None else as_json(returned)
        json.dumps(output, allow_nan=False)
    except (ValueError, TypeError) as error:
        raise TaskError(_OUTPUT_INVALID, f"the task's result cannot be written as JSON: {error}") from None
    if not isinstance(output, dict):
        raise TaskError(_OUTPUT_INVALID, f"a task returns a dict or a pydantic model, not {type(returned).__name__}")
    return output


def _start_thread(function: Callable[..., object], *arguments: object) -> threading.Thread:
    # As a daemon, it cannot keep the process alive after a second Ctrl-C.
    thread = threading.Thread(target=function, args=arguments, name="loopplan-worker", daemon=True)
    thread.start()
    return thread


@contextmanager
def _event_loop() -> Iterator[asyncio.AbstractEventLoop]:
    started: Future[asyncio.AbstractEventLoop] = Future()
    closing = asyncio.Event()

    async def serve() -> None:
        started.set_result(asyncio.get_running_loop())
        await closing.wait()

    thread = _start_thread(asyncio.run, serve())
    loop = started.result()
    try:
        yield loop
    finally:
        loop.call_soon_threadsafe(closing.set)
    thread.join()
