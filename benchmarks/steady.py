"""Memory under a steady mixed load, for BENCH_MINUTES (10), and then a burst far past what the API takes at once."""

import os
import random
from collections import Counter

from benchmarks.measures import mebibytes
from benchmarks.workloads import MESSAGES, driver_for
from tests.support.deployment import Deployment, eventually
from tests.support.plans import Team

BURST = 3000


def run(services, folder):
    deployment = Deployment(services, folder).start()
    try:
        driver, dice = driver_for(Team(deployment.new_tenant())), random.Random(1)
        for minute in range(1, 1 + int(os.environ.get("BENCH_MINUTES", 10))):
            took = driver.loops(
                lambda: driver.one(*dice.choices(list(MESSAGES), (10, 10, 1))), seconds=60, concurrency=20
            )
            api, worker = mebibytes(deployment.api), mebibytes(deployment.worker)
            print(f"minute {minute:>2}: {len(took):>5} runs, API {api:.0f} MiB, worker {worker:.0f} MiB", flush=True)
        _overload(deployment)
    finally:
        deployment.close()


def _overload(deployment):
    team = Team(deployment.new_tenant())
    driver, answers, accepted = driver_for(team), Counter(), set()

    async def start():
        headers = {"Authorization": f"Bearer {driver.starter}"}
        async with driver.session.post("/api/runs", json={"plan": "steps"}, headers=headers) as response:
            answers[response.status, response.headers.get("Retry-After")] += 1
            if response.ok:
                accepted.add((await response.json())["runId"])

    driver.loops(start, times=BURST, concurrency=BURST)
    eventually(lambda: not team.all_of("/api/runs", status="running"), 300, every=1)
    assert {run["runId"] for run in team.all_of("/api/runs", status="succeeded")} == accepted
    print(f"{BURST:,} starts at once, by status and Retry-After: {dict(answers)}; exactly the accepted ones succeeded")
