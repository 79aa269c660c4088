"""10,000 waiting runs: the worker's memory, and what it costs to answer one or read an inbox, against 10."""

import statistics
import time
from contextlib import ExitStack

from benchmarks.measures import mebibytes
from benchmarks.workloads import driver_for
from tests.support.deployment import Deployment, ok
from tests.support.plans import Team

ANSWERS = 40


def run(services, folder):
    with ExitStack() as stack:
        (_, few, _), (deployment, many, parked) = (_park(services, folder, stack, count) for count in (10, 10_000))
        print(f"with 10,000 runs waiting, the worker has {mebibytes(deployment.worker):.0f} MiB")
        rounds = []
        for index in range(ANSWERS):
            fresh = few.start(name="chain")
            few.item(few.ana, fresh)
            time.sleep(0.05)
            # The oldest have long left the worker's cache, and the newest are still in it.
            answers = _answer(few, fresh), _answer(many, parked[index]), _answer(many, parked[-1 - index])
            rounds.append((*answers, _read_inbox(few), _read_inbox(many)))
    base, oldest, newest, short, long = (1000 * statistics.median(column) for column in zip(*rounds, strict=True))
    print(f"answering: {base:.1f} ms among 10; among 10,000, the newest {newest:.1f} ms ({newest / base:.2f}x)", end="")
    print(f" and the oldest {oldest:.1f} ms ({oldest / base:.2f}x)")
    print(f"ten items of an inbox: {short:.1f} ms among 10, {long:.1f} ms among 10,000 ({long / short:.2f}x)")


def _park(services, folder, stack, count):
    deployment = Deployment(services, folder)
    stack.callback(deployment.close)
    team, parked = Team(deployment.start().new_tenant()), []
    driver = driver_for(team)

    async def park():
        parked.append(run := await driver.start("chain"))
        await driver.item(run, driver.approver)

    driver.loops(park, times=count)
    return deployment, team, parked


def _answer(team, run):
    began = time.perf_counter()
    assert ok(team.decide(run)) == {"outcome": "applied"}
    took = time.perf_counter() - began
    time.sleep(0.05)
    return took


def _read_inbox(team):
    began = time.perf_counter()
    assert len(ok(team.ana.get("/api/inbox?limit=10"))["items"]) == 10
    return time.perf_counter() - began
