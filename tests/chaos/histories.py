"""What Temporal holds. Each history is replayed through the real workflow, to learn the commits that follow from it."""

import asyncio
import json
from dataclasses import dataclass, field

from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode
from temporalio.worker import Replayer

import worker
from loopplan.infra.payloads import data_converter
from loopplan.model.messages import Commit
from loopplan.store.schema import open_database
from tests.support.replay import CommitListener


@dataclass
class History:
    """One workflow, through all of its executions."""

    status: str
    output: dict | None = None
    code: str | None = None
    executions: int = 0
    commits: list[Commit] = field(default_factory=list)
    replay_failure: str | None = None


async def any_running(address):
    client = await Client.connect(address)
    return (await client.count_workflows("ExecutionStatus = 'Running'")).count > 0


async def read_histories(address, mongo_uri, workflow_ids):
    """Those of the named workflows that exist, and any others that Temporal lists."""
    client, room = await Client.connect(address), asyncio.Semaphore(8)
    listed = {found.id async for found in client.list_workflows()}

    async def fetch(workflow_id):
        async with room:
            return workflow_id, await _executions(client, workflow_id)

    chains = {name: chain for name, chain in await asyncio.gather(*map(fetch, listed | {*workflow_ids})) if chain}
    histories = {name: _ending(chain) for name, chain in chains.items()}

    async def in_order():
        for chain in chains.values():
            for execution in chain:
                yield execution

    # A large payload, such as the turns of a long stretch, is kept in MongoDB.
    async with open_database(mongo_uri) as db:
        replayer = Replayer(
            workflows=worker.WORKFLOWS,
            workflow_runner=worker.workflow_runner(),
            data_converter=data_converter(db),
            interceptors=[CommitListener(lambda name, commit: histories[name].commits.append(commit))],
        )
        async with replayer.workflow_replay_iterator(in_order()) as results:
            async for result in results:
                if result.replay_failure:
                    histories[result.history.workflow_id].replay_failure = str(result.replay_failure)
    return histories


async def _executions(client, workflow_id):
    """Oldest first."""
    try:
        chain = [await client.get_workflow_handle(workflow_id).fetch_history()]
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
        return []
    while earlier := chain[0].events[0].workflow_execution_started_event_attributes.continued_execution_run_id:
        chain.insert(0, await client.get_workflow_handle(workflow_id, run_id=earlier).fetch_history())
    return chain


def _ending(chain):
    last, history = chain[-1].events[-1], History("running", executions=len(chain))
    match last.WhichOneof("attributes"):
        case "workflow_execution_completed_event_attributes":
            [result] = last.workflow_execution_completed_event_attributes.result.payloads
            history.status, history.output = "succeeded", json.loads(result.data)
        case "workflow_execution_failed_event_attributes":
            history.code = last.workflow_execution_failed_event_attributes.failure.application_failure_info.type
            # A workflow that starts after its record was cancelled is never sent a cancellation.
            history.status = "cancelled" if history.code == "run.cancelled" else "failed"
        case "workflow_execution_canceled_event_attributes":
            history.status, history.code = "cancelled", "run.cancelled"
    return history
