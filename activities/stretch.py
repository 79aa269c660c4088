"""The activity that drives a stretch. `workflows/kernel/stretch.py` explains what that is."""

import asyncio
import secrets
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Any

from temporalio import activity
from temporalio.common import RawValue

from activities.jobs import EFFECTS, results_of
from loopplan.base import clock
from loopplan.infra.outages import persistently
from loopplan.infra.payloads import INLINE_BYTES, json_payload
from loopplan.language.steps.registry import EFFECT_TYPES
from loopplan.model import messages
from loopplan.model.jobs import FinishedJob, Job
from loopplan.model.messages import Commit, Receipt, StretchTurn
from loopplan.model.runs import StepRecord
from loopplan.services.container import Services
from loopplan.services.runs.attempts import PendingCommit, RunningJob
from loopplan.store import attempts, commits
from workflows.kernel.engines import ENGINES
from workflows.kernel.kernel import Kernel
from workflows.kernel.machine import Program, load_program
from workflows.kernel.state import RunState
from workflows.kernel.stretch import JOBS_AT_ONCE, Stretch, StretchResult, StretchState, can_go_on, feed

# A stretch holds its workflow task open, and a worker has few of those. So it gives up on calls that are slow.
_LONGEST_SECONDS = 1.0
_QUIET_SECONDS = 0.2
_MOST_AT_ONCE = 40
_MOST_EFFORT = 4000
_STARTED_EARLY = {name for name, node in EFFECT_TYPES.items() if node.may_start_early}


def start(services: Services) -> list[Callable[..., Any]]:
    under_way = 0

    @activity.defn(name=messages.RUN_STRETCH)
    async def run_stretch(stretch: Stretch) -> RawValue:
        nonlocal under_way
        under_way += 1
        try:
            result = await _run(services, stretch, _LONGEST_SECONDS if under_way <= _MOST_AT_ONCE else 0)
        finally:
            under_way -= 1
        return RawValue(json_payload(result.model_dump_json(exclude_defaults=True).encode(), INLINE_BYTES))

    return [run_stretch]


async def _run(services: Services, stretch: Stretch, seconds: float) -> StretchResult:
    run, stored = stretch.run, list[StretchTurn]()
    program = load_program((await services.plans.get(run.tenant, run.plan, run.version)).record.compiled)
    while True:
        driver = _Driver(services, stretch, program, time.monotonic() + seconds)
        turns = await driver.drive(stored)
        if not (refused := turns[-1][1].refused):
            return StretchResult(turns=turns, final=driver.final_state())
        if refused == "closed":
            return StretchResult(turns=turns)
        replayed, stored = len(stored), await commits.turns(services.db, run.id, driver.first_commit)
        if len(stored) <= replayed:
            return StretchResult(turns=turns)


class _Driver:
    def __init__(self, services: Services, stretch: Stretch, program: Program, deadline: float) -> None:
        start = StretchState.from_stored(stretch.state)
        self._services, self._run, self._deadline = services, stretch.run, deadline
        self._kernel = Kernel(program, stretch.run, start.input, start.state, engine=ENGINES[stretch.engine])
        self._name, self._effort = secrets.token_hex(4), 0
        self._running: dict[Job, RunningJob] = {}
        self.first_commit = start.state.commits

    async def drive(self, stored: list[StretchTurn]) -> list[tuple[StretchTurn | None, Receipt]]:
        turns: list[tuple[StretchTurn | None, Receipt]] = []
        turn = None
        try:
            while True:
                receipt = await self._commit(turn)
                turns.append((turn, receipt))
                if receipt.refused or (turn and turn.is_last) or not can_go_on(self._kernel):
                    return turns
                turn = await (self._replay(stored[len(turns) - 1]) if len(turns) <= len(stored) else self._next_turn())
        finally:
            for job in list(self._running):
                self._let_go(job, committed=False)

    def final_state(self) -> RunState | None:
        return self._kernel.state if self._kernel.state.ending else None

    async def _commit(self, turn: StretchTurn | None) -> Receipt:
        services, commit, pending, receipt = self._services, self._kernel.take_commit(turn), PendingCommit(), None
        started = [self._start(job, step, pending) for job, step in self._first_attempts(commit)]
        try:
            if started:
                await asyncio.sleep(0)
            commit, pending.marks = commit.model_copy(update={"marks": pending.marks}), None
            # An outage is waited out here: the marks may have been stored, and only these attempts can use them.
            receipt = await persistently(partial(services.journal.commit_in_turn, commit), only_outages=True)
        finally:
            services.attempts.committed(pending, started, receipt)
        if not receipt.refused:
            self._effort += commit.effort
            self._kernel.committed(receipt)
            for one in turn.finished if turn else ():
                self._let_go(one.job, committed=True)
        return receipt

    def _first_attempts(self, commit: Commit) -> Iterator[tuple[Job, StepRecord]]:
        effects = (opened for opened in commit.opened if opened.request.kind in _STARTED_EARLY)
        run = {"tenant": self._run.tenant, "run_id": self._run.id, "plan": self._run.plan, "created_at": clock.now()}
        for opened in islice(effects, max(JOBS_AT_ONCE - len(self._kernel.state.jobs), 0)):
            job = Job(kind=opened.request.kind, run_id=self._run.id, step_id=opened.step_id)
            yield job, StepRecord.model_validate(opened.__dict__ | run)

    def _start(self, job: Job, step: StepRecord | None = None, pending: PendingCommit | None = None) -> RunningJob:
        running = self._running[job] = self._services.attempts.start(job, EFFECTS[job.kind], step, pending)
        if not running.committed or running.committed.done():
            running.committed = asyncio.get_running_loop().create_future()
        return running

    async def _replay(self, turn: StretchTurn) -> StretchTurn:
        async def with_output(finished: FinishedJob) -> FinishedJob:
            record = await attempts.get(self._services.db, finished.job) if not finished.result.again_after else None
            return FinishedJob(job=finished.job, result=record.result) if record and record.result else finished

        finished = await asyncio.gather(*map(with_output, turn.finished))
        return turn.model_copy(update={"finished": feed(self._kernel, finished, turn.at)})

    async def _next_turn(self) -> StretchTurn:
        kernel = self._kernel
        kernel.advance()
        for job in islice(kernel.state.jobs.values(), JOBS_AT_ONCE):
            if job not in self._running:
                self._start(job)
        for job in [job for job in self._running if job.key not in kernel.state.jobs]:
            self._let_go(job, committed=False)
        unfinished = [one.result for one in self._running.values() if not one.result.done()]
        finished = results_of(self._running.values())
        if unfinished and not (finished or kernel.has_commit):
            patience = min(_QUIET_SECONDS, self._deadline - time.monotonic())
            await asyncio.wait(unfinished, timeout=patience, return_when=asyncio.FIRST_COMPLETED)
            finished = results_of(self._running.values())
        is_spent = time.monotonic() >= self._deadline or self._effort > _MOST_EFFORT
        is_last, at = is_spent or not (finished or kernel.has_commit), clock.now()
        return StretchTurn(at=at, driver=self._name, finished=feed(kernel, finished, at), is_last=is_last)

    def _let_go(self, job: Job, *, committed: bool) -> None:
        running = self._running.pop(job, None)
        if running and running.committed and not running.committed.done():
            running.committed.set_result(committed)
