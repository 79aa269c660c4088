"""Records this code for later releases to open: `make fixtures`.

The recording is `unreleased.json.gz`, which may be made again. At a release it is renamed after the version, and then
it never changes.
"""

import asyncio
import base64
import json
import re
import socket
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

from temporalio.client import Client

from loopplan.cli.stack import servers as stack
from loopplan.language.compiler import compile_plan
from loopplan.language.source import read_one
from tests.connections.support import Service, Warehouse
from tests.support.deployment import Deployment, ok
from tests.support.model_server import ModelServer, envelope
from tests.support.outside import serving
from tests.support.plans import Team
from tests.upgrades import recording, story

# Lets a short history continue as new.
EARLY = "limit.historyCount.suggestContinueAsNew=70"
OF_THE_MOMENT = {"notices", "runtime_processes", "runtime_counts", "wake_leases", "leases"}


def main():
    service, warehouse = Service(), Warehouse()
    with (
        tempfile.TemporaryDirectory() as folder,
        patch.object(stack, "_DYNAMIC_CONFIG", (*stack._DYNAMIC_CONFIG, EARLY)),
        stack.running_services(Path(folder)) as services,
        ModelServer() as model,
        serving(service.app),
        serving(lambda _: warehouse.server.streamable_http_app()) as warehouse_url,
    ):
        model.default = envelope({"code": "8518.30"})
        env = {
            "AGENT_DIALOGUE_IDLE_TTL_MS": str(10**12),
            "LOOPPLAN_MCP_SERVERS": json.dumps({"warehouse": {"url": f"{warehouse_url}/mcp"}}),
        }
        deployment = Deployment(services, Path(folder), model.env() | env)
        try:
            made = record(deployment.start(), services, model, service)
        finally:
            deployment.close()
    check_for_traces_of_this_machine(made)
    path = recording.save(recording.UNRELEASED, made)
    print(f"{path.name}: {len(made['histories'])} histories, {path.stat().st_size:,} bytes")


def record(deployment, services, model, service):
    team = Team(deployment.new_tenant())
    story.finished_runs(team, services)
    story.step_lists(team)
    story.calls(team, service)
    story.waits(team)
    story.cancelled_runs(team, services)
    chat = story.wakes(team, model)
    story.open_runs(team, service)
    time.sleep(3)
    deployment.worker.stop()
    histories = asyncio.run(all_histories(services))
    users = {"admin": team.admin, "ana": team.ana, "bot": team.bot}
    answers = [[name, path, ok(users[name].get(path))] for name, path in reads(team, chat)]
    node_types = sorted({kind for run in team.all_of("/api/runs") for kind in types_of_steps(team, run)})
    services.temporal.stop()
    owed = story.owed(team)
    deployment.api.stop()
    return {
        "secret": deployment.env["LOOPPLAN_SECRET"],
        "encryptionKeys": deployment.env["LOOPPLAN_ENCRYPTION_KEYS"],
        "keys": {name: user.key for name, user in users.items()},
        "answers": answers,
        "nodeTypes": node_types,
        "owed": owed,
        "histories": histories,
        "database": recording.contents(deployment.mongo, OF_THE_MOMENT),
    }


def reads(team, chat):
    lists = ["members", "scopes", "agents", "skills", "triggers", "keys", "plans", "scopes/ops/messages"]
    lists += ["state/entries?prefix=/tasks/1", "state/events?namespace=/tasks/1", "state/wakes", "runs?plan=review"]
    lists += ["connections"]
    plans = [f"plans/{found['name']}" for found in team.all_of("/api/plans")]
    runs = [f"runs/{run['runId']}{part}" for run in team.all_of("/api/runs") for part in ("", "/events")]
    paths = [f"/api/{path}" for path in lists + plans + runs] + [chat.path, f"{chat.path}/result"]
    return [("admin", path) for path in paths] + [("ana", "/api/inbox"), ("bot", "/api/inbox")]


def types_of_steps(team, run):
    written = read_one(ok(team.admin.get(f"/api/plans/{run['plan']}"))["source"].encode())
    taken = {event["nodeId"] for event in team.events(run["runId"])}
    if "graph" in written.value:
        return [node["type"] for node in written.value["graph"]["nodes"] if node["id"] in taken]
    return [node.type for node in compile_plan(written).plan.nodes.values() if node.id in taken]


async def all_histories(services):
    client, found = await Client.connect(services.temporal_address), []
    async for flow in client.list_workflows():
        history = await client.get_workflow_handle(flow.id, run_id=flow.run_id).fetch_history()
        text = re.sub(r'"stackTrace": "(\\.|[^"\\])*"', '"stackTrace": ""', history.to_json())
        found.append([flow.id, re.sub(rf"[\w:-]+@{re.escape(socket.gethostname())}", "process", text)])
    return sorted(found)


def check_for_traces_of_this_machine(made):
    text = repr(made)
    payloads = [base64.b64decode(data) for data in re.findall(r'"data": "([\w+/=]+)"', text)]
    for trace in (socket.gethostname(), str(Path(__file__).parents[2]), "site-packages"):
        found = re.search(rf".{{40}}(?<![\w+-]){re.escape(trace)}(?![\w+=-])", text + repr(payloads))
        assert not found, f"the recording holds {found[0]}"


if __name__ == "__main__":
    main()
