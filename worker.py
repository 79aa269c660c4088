"""The worker: wires workflows, activities and the outboxes to one Temporal task queue."""

import importlib
import pkgutil
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from datetime import timedelta
from importlib.metadata import version
from types import ModuleType
from typing import Any

from temporalio.worker import PollerBehaviorAutoscaling, UnsandboxedWorkflowRunner, Worker

import activities
import workflows
from activities.failures import BugsAreFinal
from activities.fairness import TakingTurns
from activities.observing import Observing
from loopplan.fairness import FairShare
from loopplan.metrics import Instruments
from loopplan.platform import Platform, connect
from loopplan.process import run_until_stopped
from loopplan.settings import Settings

DRAIN = timedelta(seconds=70)
"""Longer than a model call's default deadline, so that stopping a worker wastes no paid answer."""


def _modules(package: ModuleType) -> list[ModuleType]:
    found = pkgutil.iter_modules(package.__path__, f"{package.__name__}.")
    return [importlib.import_module(module.name) for module in found]


def workflow_classes() -> list[type]:
    """A module in `workflows` offers its workflow by naming it in `WORKFLOWS`."""
    return [found for module in _modules(workflows) for found in getattr(module, "WORKFLOWS", ())]


def workflow_runner() -> UnsandboxedWorkflowRunner:
    """Runs share parsed plans and compiled expressions, which leaves a sandbox nothing to isolate.

    What keeps workflow code deterministic is the import rules, and the recorded histories that the tests replay.
    """
    return UnsandboxedWorkflowRunner()


def start_activities(platform: Platform) -> list[Callable[..., Any]]:
    """A module in `activities` offers `start(platform)`, which begins its outbox, if any, and gives its activities."""
    starters = [module.start for module in _modules(activities) if hasattr(module, "start")]
    return [activity for start in starters for activity in start(platform)]


@asynccontextmanager
async def working(platform: Platform) -> AsyncIterator[None]:
    instruments = platform.part(Instruments)
    platform.closing.enter_context(instruments.on_own_port())
    async with Worker(
        platform.temporal,
        task_queue=platform.settings.task_queue,
        workflows=workflow_classes(),
        activities=start_activities(platform),
        workflow_runner=workflow_runner(),
        # Runs workflow code on the event loop: passing each step to a thread costs more than the step. It also drops
        # the two-second watchdog, which would wedge a run for good over one slow expression.
        debug_mode=True,
        build_id=version("loopplan"),
        interceptors=[TakingTurns(platform.part(FairShare)), BugsAreFinal(), Observing(instruments.activities)],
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


@asynccontextmanager
async def _alone() -> AsyncIterator[None]:
    async with connect(Settings.load(), wait_for_temporal=True) as platform, working(platform):
        print(f"loopplan worker: polling {platform.settings.task_queue}", flush=True)
        yield


def main() -> None:
    run_until_stopped(_alone)


if __name__ == "__main__":
    main()
