"""State writes and wakes, one at a time, each interleaved with its baseline."""

import asyncio
import itertools
import statistics
import sys
import time
import uuid
from collections import defaultdict
from contextlib import ExitStack, contextmanager

from temporalio.client import Client

from loopplan.cli.stack.daemon import Daemon, accepts, free_port
from tests.support.deployment import Deployment, User, ok
from tests.support.dialogue import add_classifier
from tests.support.model_server import ModelServer, envelope

ROUNDS, SAMPLES = 5, 15
REQUEST = {"product": "earphones"}
ROWS = [
    ("sync write, one subscriber", "bare route: one transaction, one workflow start", 1.5),
    ("async batch of 5", "one write, no subscriber", 1.5),
    ("wake, write to result", "bare one-activity workflow with the model call", 2),
]


def run(services, folder) -> None:
    with ExitStack() as stack:
        model = stack.enter_context(ModelServer())
        model.default = envelope({"code": "8518.30"})
        deployment = Deployment(services, folder, model.env())
        stack.callback(deployment.close)
        port = free_port()
        for words in (["worker"], ["api", str(port)]):
            daemon = Daemon(f"bare-{words[0]}", folder)
            daemon.start([sys.executable, "-m", "benchmarks.state_bare", *words], deployment.env)
            stack.callback(daemon.stop)
        daemon.wait_until(lambda: accepts(port))
        admin = deployment.start().new_tenant()
        add_classifier(admin)
        rounds = asyncio.run(_measure(deployment, admin, User(f"http://127.0.0.1:{port}", "none")))
    for name, baseline, goal in ROWS:
        ratios = sorted(one[name] / one[baseline] for one in rounds)
        ours, theirs = (statistics.median(one[side] for one in rounds) * 1000 for side in (name, baseline))
        spread = f"{statistics.median(ratios):.2f}x ({ratios[0]:.2f} to {ratios[-1]:.2f})"
        print(f"{name}: {ours:.1f} ms against {theirs:.1f} ms ({baseline}): {spread}, goal at most {goal}x")


async def _measure(deployment, admin, bare):
    """Each round's median seconds, by name. The first round warms up and is left out."""
    temporal = await Client.connect(deployment.services.temporal_address)
    (sync, bare_write), (five, single), (wake, bare_wake) = (row[:2] for row in ROWS)
    numbers, rounds = itertools.count(), []

    @contextmanager
    def timing(name, rest=0.02):
        # Temporal goes on working for a moment after a workflow has ended.
        time.sleep(rest)
        began = time.perf_counter()
        yield
        times[name].append(time.perf_counter() - began)

    def put(folder):
        return ok(admin.put(f"/api/state/entries/tasks/{task}/{folder}/{next(numbers)}", json={"value": REQUEST}))

    def result(receipt):
        path = f"/tasks/{task}/agents/classifier/results/{receipt['eventId']}"
        assert ok(admin.get(f"/api/state/entries{path}?wait=60"))["value"]["data"] == {"code": "8518.30"}

    async def finished(receipt):
        """So that no sample pays for the tail of the one before."""
        await temporal.get_workflow_handle(f"wake:classifier:{receipt['eventId']}:1").result()

    for task in range(ROUNDS + 1):
        times = defaultdict(list)
        for _ in range(SAMPLES):
            with timing(wake):
                with timing(sync, rest=0):
                    receipt = put("requests")
                result(receipt)
            assert receipt["dispatch"] == "started"
            await finished(receipt)
            with timing(bare_write):
                started = ok(bare.put(f"/entries/tasks/{task}/requests/{next(numbers)}", json={"value": REQUEST}))
            await temporal.get_workflow_handle(started["eventId"]).result()
            with timing(bare_wake):
                queue = f"{deployment.name}-bare"
                answer = await temporal.execute_workflow("BareWake", "hi", id=uuid.uuid4().hex, task_queue=queue)
            assert "8518.30" in answer
            with timing(single):
                put("notes")
            writes = [{"path": f"/tasks/{task}/requests/{next(numbers)}", "value": REQUEST} for _ in range(5)]
            with timing(five):
                batch = ok(admin.post("/api/state/batch", json={"writes": writes, "dispatch": "async"}))
            for receipt in batch["items"]:
                result(receipt)
                await finished(receipt)
        rounds.append({name: statistics.median(found) for name, found in times.items()})
    return rounds[1:]
