"""Model calls a second in a fan-out of 200, beside a bare LiteLLM loop with as many calls in flight."""

import asyncio
import statistics
import time
from contextlib import ExitStack, closing

from benchmarks.runs import ROUNDS, SECONDS, start_instant_server
from benchmarks.workloads import ITEMS, RUNS_AT_ONCE, driver_for
from loopplan.agents.model_access import import_litellm
from loopplan.agents.settings import AgentSettings
from loopplan.cli.stack.daemon import accepts
from loopplan.store.leases import Limits
from tests.support.deployment import Deployment
from tests.support.plans import Team

MODEL = "openai/instant"
IN_FLIGHT = Limits(1, AgentSettings().tenant_concurrency).for_background().tenant


def run(services, folder):
    with ExitStack() as stack, asyncio.Runner() as runner:
        api = start_instant_server(services, folder, stack)
        env = {"LOOPPLAN_MODEL": MODEL, "LOOPPLAN_MODEL_API_BASE": api}
        deployment = stack.enter_context(closing(Deployment(services, folder, env)))
        app = deployment.start_program("loopplan", ["-m", "benchmarks.together", str(deployment.port)])
        app.wait_until(lambda: accepts(deployment.port))
        driver, litellm = driver_for(Team(deployment.new_tenant())), import_litellm([])

        def ours():
            began = time.perf_counter()
            took = driver.loops(lambda: driver.one("model-batch"), SECONDS, concurrency=RUNS_AT_ONCE["model-batch"])
            return len(took) * ITEMS / (time.perf_counter() - began)

        _, *rounds = [(ours(), runner.run(_bare(litellm, api))) for _ in range(ROUNDS + 1)]
        runner.run(litellm.close_litellm_async_clients())
    ratios = [mine / bare for mine, bare in rounds]
    mine, bare = (statistics.median(rates) for rates in zip(*rounds, strict=True))
    print(f"{IN_FLIGHT} calls in flight: loopplan {mine:.0f} a second, LiteLLM alone {bare:.0f}")
    print(f"ours/theirs {statistics.median(ratios):.2f} ({min(ratios):.2f}-{max(ratios):.2f}), goal 0.7")


async def _bare(litellm, api):
    began, calls = time.perf_counter(), 0

    async def loop():
        nonlocal calls
        while time.perf_counter() - began < SECONDS:
            await litellm.acompletion(MODEL, [{"role": "user", "content": "Well?"}], api_base=api, api_key="none")
            calls += 1

    await asyncio.gather(*(loop() for _ in range(IN_FLIGHT)))
    return calls / (time.perf_counter() - began)
