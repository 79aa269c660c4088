"""What one run costs when it is alone: workflow tasks, history, round trips to MongoDB, and bytes stored."""

import json

import bson

from benchmarks.workloads import MESSAGES, driver_for
from tests.support.deployment import Deployment, eventually
from tests.support.plans import Team
from tests.support.temporal import event_types, temporal

RUNS = 20
COLLECTIONS = ("runs", "run_events", "steps", "messages")


def run(services, folder):
    deployment = Deployment(services, folder).start()
    try:
        team = Team(deployment.new_tenant())
        driver = driver_for(team)
        for workload in MESSAGES:
            print(f"{workload}: {_count(deployment, team, driver, workload)}")
    finally:
        deployment.close()


def _count(deployment, team, driver, workload):
    mongo, services = deployment.mongo, deployment.services
    trips, stored = _round_trips(mongo), _stored(mongo)
    driver.loops(lambda: driver.one(workload), times=RUNS, concurrency=1)
    trips, stored = (_round_trips(mongo) - trips) / RUNS, (_stored(mongo) - stored) / RUNS
    last = team.all_of("/api/runs", plan=workload)[0]["runId"]
    types = eventually(lambda: (found := event_types(services, last))[-1].endswith("EXECUTION_COMPLETED") and found)
    info = json.loads(temporal(services, "workflow", "describe", "-w", last, "-o", "json"))["workflowExecutionInfo"]
    return (
        f"{types.count('WORKFLOW_TASK_STARTED')} workflow tasks, {info['stateTransitionCount']} state transitions, "
        f"{len(types)} events of {int(info['historySizeBytes']):,} bytes; "
        f"{trips:.0f} round trips to MongoDB, {stored:,.0f} bytes stored"
    )


def _round_trips(mongo):
    commands = mongo.command("serverStatus")["metrics"]["commands"]
    return sum(commands[name]["total"] for name in ("find", "insert", "update", "findAndModify", "commitTransaction"))


def _stored(mongo):
    return sum(len(bson.encode(document)) for name in COLLECTIONS for document in mongo[name].find())
