"""The floor, which is also Temporal fused and batched by hand: our workflow tasks and durable writes, bare."""

from datetime import timedelta

from temporalio import workflow

from benchmarks.peers import textbook
from benchmarks.workloads import STEPS


def do(name, *arguments):
    return workflow.execute_local_activity(name, args=arguments, start_to_close_timeout=timedelta(minutes=1))


@workflow.defn
class Floor(textbook.Answerable):
    @workflow.run
    async def run(self, run: str, workload: str, given: dict):
        if workload == "chain":
            await do("request_approval", run)
            await self.answered("approve")
            await do("send_message", run, "ask")
            output = (await self.answered("ask"))["output"]
        elif workload == "steps":
            output = {"count": STEPS}
            await do("send_message", run, "tell")
        else:
            output = {"count": len(given["items"])}
            await do("send_all", run, given["items"])
        await do("finish", run, output)


class Engine(textbook.Engine):
    workflow = Floor
    eager = True

    async def start(self, run, workload, given):
        await self.db.runs.insert_one({"_id": run, "status": "running", "input": given})
        await super().start(run, workload, given)
