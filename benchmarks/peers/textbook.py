"""Textbook Temporal: one ordinary activity a node, and signals. It has the product's server and worker settings."""

import asyncio
import os
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import PollerBehaviorAutoscaling, UnsandboxedWorkflowRunner, Worker

from benchmarks.peers.calls import place_order
from benchmarks.peers.records import Records
from benchmarks.workloads import IN_A_ROW, STEPS

QUEUE = os.environ.get("LOOPPLAN_TASK_QUEUE")


class Answerable:
    def __init__(self):
        self.answers = {}

    @workflow.signal
    def answer(self, step: str, body: dict):
        self.answers[step] = body

    async def answered(self, step):
        await workflow.wait_condition(lambda: step in self.answers)
        return self.answers[step]


def do(name, *arguments):
    return workflow.execute_activity(name, args=arguments, start_to_close_timeout=timedelta(minutes=5))


@workflow.defn
class Textbook(Answerable):
    @workflow.run
    async def run(self, run: str, workload: str, given: dict):
        if workload == "pipeline":
            output = {"count": len([await do("call") for _ in range(IN_A_ROW)])}
        elif workload == "batch":
            output = {"count": len(await asyncio.gather(*(do("call") for _ in given["items"])))}
        elif workload == "chain":
            await do("request_approval", run)
            await self.answered("approve")
            await do("send_message", run, "ask")
            output = await do("set_variable", (await self.answered("ask"))["output"])
        elif workload == "steps":
            output = {"count": 0}
            for _ in range(STEPS):
                output = await do("set_variable", {"count": output["count"] + 1})
            await do("send_message", run, "tell")
        else:
            output = {"count": len(await asyncio.gather(*(do("send_message", run, str(i)) for i in given["items"])))}
        await do("finish", run, output)


class Engine(Records):
    workflow = Textbook
    eager = False

    @classmethod
    async def create(cls, board, by_hand):
        engine = cls(board)
        engine.client = await Client.connect(os.environ["LOOPPLAN_TEMPORAL_ADDRESS"])
        worker = Worker(
            engine.client,
            task_queue=QUEUE,
            workflows=[cls.workflow],
            activities=[
                engine.request_approval,
                engine.send_message,
                engine.send_all,
                engine.set_variable,
                engine.call,
                engine.end,
            ],
            workflow_runner=UnsandboxedWorkflowRunner(),
            debug_mode=True,
            workflow_task_poller_behavior=PollerBehaviorAutoscaling(),
            activity_task_poller_behavior=PollerBehaviorAutoscaling(),
        )
        engine.working = asyncio.create_task(worker.run())
        return engine

    async def start(self, run, workload, given):
        await self.client.start_workflow(
            self.workflow.run, args=[run, workload, given], id=run, task_queue=QUEUE, request_eager_start=self.eager
        )

    async def answer(self, run, step, body):
        await self.client.get_workflow_handle(run).signal("answer", args=[step, body])

    @activity.defn
    async def request_approval(self, run: str):
        await self.approval(run)
        self.board.opened(run, "approve")

    @activity.defn
    async def send_message(self, run: str, step: str):
        await self.message(run, step)
        if step == "ask":
            self.board.opened(run, step)

    @activity.defn
    async def send_all(self, run: str, steps: list):
        await self.messages(run, steps)

    @activity.defn
    async def call(self):
        return await place_order()

    @activity.defn
    async def set_variable(self, value: dict):
        return value

    @activity.defn(name="finish")
    async def end(self, run: str, output: dict):
        await self.finish(run, output)
