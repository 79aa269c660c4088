"""The activities in which a model answers a step."""

from collections.abc import Callable
from typing import Any

from temporalio import activity

from activities.heartbeat import heartbeating
from loopplan.model.jobs import Job, JobResult
from loopplan.services.container import Services
from loopplan.services.facades.steps import answer_step


def start(services: Services) -> list[Callable[..., Any]]:
    def named(name: str) -> Callable[..., Any]:
        @activity.defn(name=name)
        async def answer(job: Job) -> JobResult:
            async with heartbeating():
                return await answer_step(services, job)

        return answer

    return [named("run_agent"), named("call_model")]
