"""The state layer's baselines, with no product code: `python -m benchmarks.state_bare worker`, or `api PORT`."""

import asyncio
import os
import sys
import uuid
from datetime import timedelta

import uvicorn
from fastapi import FastAPI
from pymongo import AsyncMongoClient
from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker


@activity.defn
async def ask(text: str) -> str:
    import litellm

    messages = [{"role": "user", "content": text}]
    model, base = os.environ["LOOPPLAN_MODEL"], os.environ["LOOPPLAN_MODEL_API_BASE"]
    answer = await litellm.acompletion(model=model, api_base=base, messages=messages)
    return answer.choices[0].message.content


@workflow.defn
class BareWake:
    @workflow.run
    async def run(self, text: str) -> str:
        return await workflow.execute_activity(ask, text, start_to_close_timeout=timedelta(minutes=1))


async def serve(temporal: Client, queue: str, port: int) -> None:
    mongo = AsyncMongoClient(os.environ["LOOPPLAN_MONGO_URI"], w="majority", journal=True)
    db, app = mongo.get_default_database(), FastAPI()

    @app.put("/entries/{path:path}")
    async def write(path: str, body: dict) -> dict:
        event_id = uuid.uuid4().hex

        async def work(session):
            await db.bare_entries.replace_one({"_id": path}, body, upsert=True, session=session)
            await db.bare_events.insert_one({"_id": event_id, "path": path, **body}, session=session)
            await db.bare_outbox.insert_one({"_id": event_id}, session=session)

        async with mongo.start_session() as session:
            await session.with_transaction(work)
        await temporal.start_workflow(BareWake.run, path, id=event_id, task_queue=queue)
        return {"eventId": event_id}

    await uvicorn.Server(uvicorn.Config(app, host="127.0.0.1", port=port, log_level="warning")).serve()


async def main() -> None:
    os.environ.update(LITELLM_LOCAL_MODEL_COST_MAP="True", LITELLM_OFFLINE_MODE="true", LITELLM_MODE="PRODUCTION")
    temporal = await Client.connect(os.environ["LOOPPLAN_TEMPORAL_ADDRESS"])
    queue = f"{os.environ['LOOPPLAN_TASK_QUEUE']}-bare"
    if sys.argv[1] == "api":
        return await serve(temporal, queue, int(sys.argv[2]))
    runner = UnsandboxedWorkflowRunner()
    return await Worker(
        temporal, task_queue=queue, workflows=[BareWake], activities=[ask], workflow_runner=runner
    ).run()


if __name__ == "__main__":
    asyncio.run(main())
