"""A slow local activity splits its workflow task in two, and a replay sees only the second's time and advice."""

from pathlib import Path

from temporalio.client import Client, WorkflowHistory
from temporalio.contrib.pydantic import pydantic_data_converter
from temporalio.worker import Replayer

import worker
from tests.support.deployment import eventually
from tests.support.plans import Team, approval, node, plan, wait


async def replay(history):
    options = {"workflow_runner": worker.workflow_runner(), "data_converter": pydantic_data_converter}
    await Replayer(workflows=worker.WORKFLOWS, **options).replay_workflow(history)


async def test_a_run_replays_though_a_deadline_passed_while_it_recorded_a_stray_signal(deploy, services):
    deployment = deploy()
    deployment.start_program("slow", [Path(__file__).with_name("slow_worker.py")])
    deployment.start_api(deployment.port)
    team, temporal = Team(deployment.new_tenant()), await Client.connect(services.temporal_address)
    nodes = [
        node("race", "parallel", {"branches": ["person", "clock"], "join": "first"}),
        *(approval("approve"), wait("remind", "PT1S"), wait("deadline", "PT7S")),
        node("first", "join", {"mode": "any"}),
    ]
    edges = [
        *("race.person > approve", "approve.approved > first", "approve.rejected > first.fail"),
        *("race.clock > remind", "remind.completed > deadline", "deadline.completed > first", "first.completed > done"),
    ]
    run = team.start(plan(nodes, edges))
    eventually(lambda: "deadline" in [step["stepId"] for step in team.read(run)["waiting"]], 60)
    handle = temporal.get_workflow_handle(run)
    await handle.signal("nonsense")
    await handle.result()
    await replay(await handle.fetch_history())


async def test_a_run_replays_though_it_was_advised_to_continue_as_new_during_a_local_activity():
    recorded = Path(__file__).with_name("advised_late.json").read_text()
    await replay(WorkflowHistory.from_json("delegating-3456a9084fa64d3c", recorded))
