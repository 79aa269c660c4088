"""The product's five routes in front of a peer: `python -m benchmarks.peers.front NAME PORT`.

It favours the peer. There is no sign-in, validation or audit trail, an answer is acknowledged before it is judged, and
long-polls are served from memory once the peer has stored what they wait for.
"""

import asyncio
import importlib
import sys
import uuid
from collections import defaultdict

import uvicorn
from fastapi import FastAPI

from loopplan.base.process import settle_the_heap

MODULES = {"floor": "floor", "temporal": "textbook", "langgraph": "graph", "dbos": "durable"}


class Board:
    """What long-polls wait for. A peer posts here after it has written durably."""

    def __init__(self):
        self.loop = asyncio.get_running_loop()
        self.items, self.endings = defaultdict(asyncio.Queue), defaultdict(asyncio.Queue)

    def opened(self, run, step):
        self.loop.call_soon_threadsafe(lambda: self.items[run].put_nowait({"stepId": step}))

    def ended(self, run, output):
        self.loop.call_soon_threadsafe(lambda: self.endings[run].put_nowait({"status": "succeeded", "output": output}))


async def serve(name, port):
    app, board = FastAPI(telemetry={"tracing": False, "metrics": False, "logs": False}), Board()
    module = importlib.import_module(f"benchmarks.peers.{MODULES[name.removesuffix('-by-hand')]}")
    engine = await module.Engine.create(board, by_hand=name.endswith("-by-hand"))

    @app.post("/api/runs")
    async def start(body: dict):
        run = uuid.uuid4().hex
        await engine.start(run, body["plan"], body["input"])
        return {"runId": run, "status": "running"}

    @app.get("/api/inbox")
    async def inbox(runId: str):
        return {"items": [await board.items[runId].get()]}

    @app.post("/api/runs/{run}/steps/{step}/{route}")
    async def answer(run: str, step: str, route: str, body: dict):
        await engine.answer(run, step, body)
        return {"outcome": "applied"}

    @app.get("/api/runs/{run}")
    async def read(run: str):
        ending = await board.endings[run].get()
        board.items.pop(run, None)
        del board.endings[run]
        return ending

    @app.get("/messages")
    async def messages():
        return await engine.count_messages()

    settle_the_heap()
    await uvicorn.Server(uvicorn.Config(app, port=port, log_level="warning", timeout_keep_alive=600)).serve()


if __name__ == "__main__":
    asyncio.run(serve(sys.argv[1], int(sys.argv[2])))
