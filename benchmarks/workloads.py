"""The workloads as plans, and the one HTTP client that drives the product and every peer through them."""

import asyncio
import time

import aiohttp

from tests.support.plans import COUNT, assign, edge, expr, fan_out, literal, message, node, plan, ref, review

STEPS, ITEMS, CONCURRENCY = 20, 200, 50
IN_A_ROW = 10
CALLS = {"pipeline": IN_A_ROW, "batch": ITEMS}
MESSAGES = {"chain": 1, "steps": 1, "fan-out": ITEMS}
RUNS_AT_ONCE = {"pipeline": 20, "batch": 4, "model-batch": 4}
OUTPUTS = {"chain": {"result": "fine"}, "steps": {"count": STEPS}, "pipeline": {"count": IN_A_ROW}}
OUTPUTS |= {name: {"count": ITEMS} for name in ("fan-out", "batch", "model-batch")}
INPUTS = {name: {"items": list(range(ITEMS))} if output == {"count": ITEMS} else {} for name, output in OUTPUTS.items()}


def post(name):
    """A call that is not idempotent, which is the costlier kind."""
    call = {"connection": "api", "method": "POST", "path": "/orders", "json": literal({"item": "pen"})}
    return node(name, "http_request", call | {"output": {"id": COUNT}})


PLANS = {
    "pipeline": plan(
        [post(f"c{i}") for i in range(IN_A_ROW)],
        [
            *(f"c{i}.completed > c{i + 1}" for i in range(IN_A_ROW - 1)),
            edge(f"c{IN_A_ROW - 1}.completed > done", count=literal(IN_A_ROW)),
        ],
        output={"count": COUNT},
    ),
    "batch": fan_out(post("call"), ITEMS),
    "model-batch": fan_out(node("ask", "call_model", {"prompt": "Well?"}), ITEMS),
    "chain": review(),
    "steps": plan(
        [*(assign(f"s{i}", count=expr("state.count + 1")) for i in range(STEPS)), message(f"s{STEPS}")],
        [
            *(f"s{i}.completed > s{i + 1}" for i in range(STEPS)),
            edge(f"s{STEPS}.completed > done", count=ref("state.count")),
        ],
        state={"count": COUNT | {"default": 0}},
        output={"count": COUNT},
    ),
    "fan-out": fan_out(message("tell"), ITEMS),
}


class Driver:
    def __init__(self, url, starter="", approver="", agent=""):
        self.url, self.starter, self.approver, self.agent = url, starter, approver, agent

    async def call(self, method, path, key, body=None):
        async with self.session.request(
            method, path, json=body, headers={"Authorization": f"Bearer {key}"}
        ) as response:
            assert response.status < 300, await response.text()
            return await response.json()

    async def start(self, workload):
        body = {"plan": workload, "input": INPUTS[workload]}
        return (await self.call("POST", "/api/runs", self.starter, body))["runId"]

    async def item(self, run, key):
        while not (items := (await self.call("GET", f"/api/inbox?runId={run}&wait=60", key))["items"]):
            pass
        return items[0]

    async def answer(self, run, key, route, body):
        step = (await self.item(run, key))["stepId"]
        await self.call("POST", f"/api/runs/{run}/steps/{step}/{route}", key, body | {"idempotencyKey": "k"})

    async def one(self, workload):
        """One run from start to end, with its result checked."""
        run = await self.start(workload)
        if workload == "chain":
            await self.answer(run, self.approver, "decision", {"decision": "approved"})
            await self.answer(run, self.agent, "callback", {"output": OUTPUTS["chain"]})
        while (found := await self.call("GET", f"/api/runs/{run}?wait=60", self.starter))["status"] == "running":
            pass
        assert (found["status"], found["output"]) == ("succeeded", OUTPUTS[workload]), found

    def loops(self, work, seconds=None, times=None, concurrency=CONCURRENCY):
        """So many clients each repeat the work until the time is up or the count is reached. Gives each one's time."""
        took, begun, deadline = [], [], time.perf_counter() + (seconds or 3600)

        async def client():
            while times is None or len(begun) < times:
                begun.append(began := time.perf_counter())
                await work()
                took.append(time.perf_counter() - began)
                if time.perf_counter() > deadline:
                    return

        async def everyone():
            async with aiohttp.ClientSession(self.url, connector=aiohttp.TCPConnector(limit=0)) as self.session:
                await asyncio.gather(*(client() for _ in range(concurrency)))

        asyncio.run(everyone())
        return took


def driver_for(team):
    for name, written in PLANS.items():
        team.publish(written, name)
    return Driver(team.admin.url, team.admin.key, team.ana.key, team.bot.key)
