"""The activities in which a model answers a step."""

from collections.abc import Callable
from typing import Any

from temporalio import activity

from activities.heartbeat import heartbeating
from loopplan.agents.nodes import answer_step
from loopplan.agents.starting import start_agents
from loopplan.platform import Platform
from loopplan.runs.jobs import Job, JobResult


def start(platform: Platform) -> list[Callable[..., Any]]:
    start_agents(platform)

    def named(name: str) -> Callable[..., Any]:
        @activity.defn(name=name)
        async def answer(job: Job) -> JobResult:
            async with heartbeating():
                return await answer_step(platform, job)

        return answer

    return [named("run_agent"), named("call_model")]
