"""DBOS on PostgreSQL: one step for each effect, or by hand, with the fan-out's writes in one.

Its documentation keeps pure code in the workflow and out of steps, so the 20 assignments cost it nothing.
"""

import asyncio
import json
import os

import psycopg
from dbos import DBOS, SetWorkflowID
from sqlalchemy import text
from sqlalchemy.ext.asyncio import create_async_engine

from benchmarks.peers.calls import place_order
from benchmarks.workloads import IN_A_ROW, STEPS

NAME = os.environ.get("LOOPPLAN_TASK_QUEUE")
_PATIENCE = 600


async def write(table, rows):
    async with Engine.pool.connect() as connection:
        statement = text(f"INSERT INTO {table} VALUES (:id, :body) ON CONFLICT DO NOTHING")
        await connection.execute(statement, [{"id": key, "body": json.dumps(body)} for key, body in rows])


@DBOS.step()
async def request_approval(run):
    await write("approvals", [(run, {"assignee": "ana", "text": "May we?"})])
    Engine.board.opened(run, "approve")


@DBOS.step()
async def send_messages(run, steps):
    await write("messages", [(f"{run}/{step}", {"scope": "ops", "text": "Hello"}) for step in steps])
    if steps == ["ask"]:
        Engine.board.opened(run, "ask")


@DBOS.step()
async def call():
    return await place_order()


@DBOS.workflow()
async def carry_out(run, workload, given):
    if workload == "pipeline":
        return {"count": len([await call() for _ in range(IN_A_ROW)])}
    if workload == "batch":
        return {"count": len(await asyncio.gather(*(call() for _ in given["items"])))}
    if workload == "chain":
        await request_approval(run)
        await DBOS.recv_async("approve", _PATIENCE)
        await send_messages(run, ["ask"])
        return (await DBOS.recv_async("ask", _PATIENCE))["output"]
    if workload == "steps":
        await send_messages(run, ["tell"])
        return {"count": sum(1 for _ in range(STEPS))}
    batches = [given["items"]] if Engine.by_hand else [[item] for item in given["items"]]
    await asyncio.gather(*(send_messages(run, batch) for batch in batches))
    return {"count": len(given["items"])}


class Engine:
    @classmethod
    async def create(cls, board, by_hand):
        with psycopg.connect(f"{os.environ['POSTGRES']}/postgres", autocommit=True) as server:
            server.execute(f"CREATE DATABASE {NAME}")
        url = f"{os.environ['POSTGRES']}/{NAME}"
        with psycopg.connect(url) as database:
            for table in ("approvals", "messages"):
                database.execute(f"CREATE TABLE {table} (id text PRIMARY KEY, body text)")
        cls.board, cls.by_hand, cls.tasks = board, by_hand, set()
        pool_options = {"isolation_level": "AUTOCOMMIT", "pool_size": 20, "pool_timeout": _PATIENCE}
        cls.pool = create_async_engine(url.replace("postgresql", "postgresql+psycopg"), **pool_options)
        DBOS(config={"name": "peer", "system_database_url": url, "log_level": "WARNING"})
        DBOS.launch()
        return cls()

    async def start(self, run, workload, given):
        with SetWorkflowID(run):
            handle = await DBOS.start_workflow_async(carry_out, run, workload, given)

        async def announce():
            # DBOS itself stores a workflow's final status and result.
            self.board.ended(run, await handle.get_result())

        self.tasks.add(task := asyncio.create_task(announce()))
        task.add_done_callback(self.tasks.discard)

    async def answer(self, run, step, body):
        await DBOS.send_async(run, body, step)

    async def count_messages(self):
        async with self.pool.connect() as connection:
            return await connection.scalar(text("SELECT count(*) FROM messages"))
