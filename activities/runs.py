"""The activities that keep a run's record, and the worker's background work on runs."""

import asyncio
from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import Any

from temporalio import activity

from loopplan.model import messages
from loopplan.model.messages import CloseRun, Commit, IgnoredSignals, Receipt, RunStart, SignalRange
from loopplan.replay import migrate
from loopplan.replay.launch import relaunch
from loopplan.services.a2a.tasks import abandon_tasks
from loopplan.services.container import Services
from loopplan.services.runs import answers
from loopplan.services.runs.outbox import RunOutbox
from loopplan.services.runs.reconcile import Reconciler, close_if_behind
from loopplan.services.runs.signal_times import read_signal_times
from loopplan.services.state import results
from loopplan.store import run_ends
from loopplan.store.retention import SWEEP_EVERY, RetentionSettings, sweep
from workflows.checkpoint import MigrationRequest


def start(services: Services) -> list[Callable[..., Any]]:
    RunOutbox(services, relaunch, on_end=[results.report_run, abandon_tasks]).start()
    Reconciler(services).start()
    services.repeat(partial(sweep, services.db, RetentionSettings.load()), SWEEP_EVERY.total_seconds())
    journal = services.journal

    @activity.defn(name=messages.COMMIT)
    async def commit(commit: Commit) -> Receipt:
        return await journal.commit_in_turn(commit)

    @activity.defn(name=messages.RECORD_IGNORED_SIGNALS)
    async def record_ignored_signals(ignored_signals: IgnoredSignals) -> None:
        await asyncio.gather(
            *(
                answers.record_ignored_signal(services, ignored_signals.run_id, ignored_signals.execution, one)
                for one in ignored_signals.signals
            )
        )
        # An answer to a step that only the record still shows as open would otherwise be pending for ever.
        await close_if_behind(services, ignored_signals.run_id, ignored_signals.commits)

    @activity.defn(name=messages.SIGNAL_TIMES)
    async def signal_times(wanted: SignalRange) -> list[datetime]:
        return await read_signal_times(services.temporal, wanted)

    @activity.defn(name=messages.CLOSE_RUN)
    async def close_run(request: CloseRun) -> bool:
        _, status = await run_ends.close(services.db, request.run_id, request.ending, execution=request.execution)
        return status in (request.ending.status, None)

    @activity.defn(name=messages.PREPARE_MIGRATION)
    async def prepare_migration(request: MigrationRequest) -> RunStart | None:
        return await migrate.prepare(services, request)

    return [prepare_migration, commit, record_ignored_signals, signal_times, close_run]
