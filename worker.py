"""The worker: wires workflows, activities and the outboxes to one Temporal task queue."""

import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from datetime import timedelta
from importlib.metadata import version
from typing import Any

from temporalio.worker import PollerBehaviorAutoscaling, UnsandboxedWorkflowRunner, Worker

from activities import jobs, runs, state, stretch
from activities.interceptors import AroundActivities
from loopplan.base.process import run_until_stopped
from loopplan.base.settings import Settings
from loopplan.services.container import Services
from loopplan.services.startup import connect
from workflows.plan_run import PlanRun
from workflows.wake import ScheduleTick, WakeWorkflow

DRAIN = timedelta(seconds=70)
"""Longer than a model call's default deadline, so that stopping a worker wastes no paid answer."""

WORKFLOWS = [PlanRun, WakeWorkflow, ScheduleTick]
ACTIVITY_MODULES = [runs, state, jobs, stretch]
"""Each has `start(services)`, which starts its background loops and returns its activities."""


def workflow_runner() -> UnsandboxedWorkflowRunner:
    """Runs share parsed plans and compiled expressions, which leaves a sandbox nothing to isolate.

    What keeps workflow code deterministic is the import rules, and the recorded histories that the tests replay.
    """
    return UnsandboxedWorkflowRunner()


def start_activities(services: Services) -> list[Callable[..., Any]]:
    return [activity for module in ACTIVITY_MODULES for activity in module.start(services)]


@asynccontextmanager
async def working(services: Services) -> AsyncIterator[None]:
    services.closing.enter_context(services.instruments.on_own_port())
    async with Worker(
        services.temporal,
        task_queue=services.settings.task_queue,
        workflows=WORKFLOWS,
        activities=start_activities(services),
        workflow_runner=workflow_runner(),
        # Runs workflow code on the event loop: passing each step to a thread costs more than the step. It also drops
        # the two-second watchdog, which would wedge a run for good over one slow expression.
        debug_mode=True,
        build_id=version("loopplan"),
        interceptors=[AroundActivities(services)],
        max_concurrent_workflow_tasks=64,
        max_concurrent_activities=1000,
        max_concurrent_local_activities=500,
        # Pollers queue for a free slot, and a run's next task must not find a long queue of them ahead of it.
        workflow_task_poller_behavior=PollerBehaviorAutoscaling(maximum=5),
        activity_task_poller_behavior=PollerBehaviorAutoscaling(),
        # How long a run stalls when the worker that had it in memory has died.
        sticky_queue_schedule_to_start_timeout=timedelta(seconds=1),
        # Cancellation reaches an activity only with a heartbeat.
        max_heartbeat_throttle_interval=timedelta(seconds=1),
        graceful_shutdown_timeout=DRAIN,
    ):
        yield
        stopping_since = time.monotonic()
    await services.attempts.drain(DRAIN.total_seconds() - (time.monotonic() - stopping_since))


@asynccontextmanager
async def _alone() -> AsyncIterator[None]:
    async with connect(Settings.load(), wait_for_temporal=True) as services, working(services):
        print(f"loopplan worker: polling {services.settings.task_queue}", flush=True)
        yield


def main() -> None:
    run_until_stopped(_alone)


if __name__ == "__main__":
    main()
