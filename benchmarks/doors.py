"""One callback through each door, from the start of its run to the end, one at a time and interleaved."""

import asyncio
import queue
import statistics
import time
from collections import defaultdict
from contextlib import ExitStack

from temporalio.client import Client

from tests.channels.support import asking, connected
from tests.support.deployment import Deployment, ok
from tests.support.outside import SECRET, Receiver, Supplier, serving
from tests.support.plans import Team

ROUNDS, SAMPLES = 5, 10
OUTPUT = {"result": "fine"}
ANSWER = {"output": OUTPUT, "idempotencyKey": "k"}
BASELINE = "REST key"


def run(services, folder) -> None:
    with ExitStack() as stack:
        receiver, supplier = Receiver(), Supplier()
        for outsider in (receiver, supplier):
            stack.enter_context(serving(outsider.app))
        deployment = Deployment(services, folder)
        stack.callback(deployment.close)
        rounds = asyncio.run(_measure(Team(deployment.start().new_tenant()), services, receiver, supplier))
    for door in rounds[0]:
        ratios = sorted(one[door] / one[BASELINE] for one in rounds)
        median = statistics.median(one[door] for one in rounds) * 1000
        spread = f"{statistics.median(ratios):.2f}x {BASELINE} ({ratios[0]:.2f} to {ratios[-1]:.2f})"
        print(f"callback by {door}: {median:.1f} ms from start to end of its run: {spread}")


async def _measure(team, services, receiver, supplier):
    """Each round's median seconds, by door. The first round warms up and is left out."""
    pushed = queue.Queue()
    receiver.on_request = pushed.put
    team.admin.agent("pushed", gatewayUrl=receiver.url, gatewaySecret=SECRET)
    team.admin.agent("supplier", a2aEndpoint=f"{supplier.url}/streaming")
    ok(team.admin.put("/api/scopes/ops", json={"agents": ["bot", "pushed", "supplier"]}))
    for agent in ("bot", "pushed", "supplier"):
        team.publish(asking(responder=agent), agent)
    temporal = await Client.connect(services.temporal_address)

    def post_with_token(url, item):
        ok(team.bot.post(url, json=ANSWER, headers={"Authorization": f"Bearer {item['token']}"}))

    async def by_key(run):
        team.work(run)

    async def by_token(run):
        post_with_token(f"/api/runs/{run}/steps/ask/callback", team.item(team.bot, run))

    async def by_signal(run):
        signal = ANSWER | {"stepId": "ask", "token": team.item(team.bot, run)["token"]}
        await temporal.get_workflow_handle(run).signal("callback", signal)

    async def by_mcp(run):
        await mcp.call_tool("read_inbox", {"runId": run, "wait": 60})
        await mcp.call_tool("call_back", ANSWER | {"runId": run, "stepId": "ask"})

    async def by_gateway(_run):
        item = pushed.get(timeout=60).json
        post_with_token(item["callbackUrl"], item)

    async def by_itself(_run):
        pass

    doors = {
        BASELINE: ("bot", by_key),
        "REST token": ("bot", by_token),
        "signal": ("bot", by_signal),
        "MCP": ("bot", by_mcp),
        "gateway": ("pushed", by_gateway),
        "A2A": ("supplier", by_itself),
    }
    rounds = []
    async with connected(team.bot) as mcp:
        for _ in range(ROUNDS + 1):
            times = defaultdict(list)
            for door, (plan, answer) in list(doors.items()) * SAMPLES:
                began = time.perf_counter()
                await answer(run := team.start(name=plan))
                assert team.ended(run)["output"] == OUTPUT
                times[door].append(time.perf_counter() - began)
                # So that no sample pays for the tail of the one before.
                await temporal.get_workflow_handle(run).result()
            rounds.append({door: statistics.median(found) for door, found in times.items()})
    return rounds[1:]
