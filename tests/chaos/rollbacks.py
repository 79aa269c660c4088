"""Runs whose agent asks for two rollbacks that need approval, the MCP server that makes them, and their check."""

import json
from collections import Counter

from mcp.server import MCPServer

from tests.support.model_server import Reply

PLAN = "rollback"
WRITTEN = {
    "apiVersion": "loop.plan/v1",
    "kind": "PlanVersion",
    "steps": [{"id": "fix", "runAgent": {"agent": "operator"}, "with": {"run": "{{ run.id }}"}}],
}
TOOLS = ["ops.status", {"name": "ops.rollback", "approval": {"assignee": "ana"}}]
_CALLS = {"fix:2": "v41", "fix:3": "v7"}
"""By the step that approves it: the version that each rollback asks for."""


class OpsServer:
    def __init__(self):
        self.calls = []
        """The run, and the version or else "status"."""

    def app(self, url):
        server = MCPServer("ops", log_level=None)

        @server.tool()
        async def status(run: str) -> str:
            self.calls.append((run, "status"))
            return f"{run} is failing"

        @server.tool()
        async def rollback(run: str, version: str) -> str:
            self.calls.append((run, version))
            return f"{run} is on {version}"

        return server.streamable_http_app()


def is_asking(body):
    return any(tool["function"]["name"] == "ops__rollback" for tool in body.get("tools", ()))


def reply_to(body):
    """Each reply names its run, so that no two prompts are alike."""
    run = json.loads(body["messages"][1]["content"])["run"]
    replies = [
        Reply(calls=[("ops__status", {"run": run})]),
        Reply(calls=[("ops__rollback", {"run": run, "version": version}) for version in _CALLS.values()]),
        Reply("Done."),
    ]
    return replies[sum(message["role"] == "assistant" for message in body["messages"])]


def only_approved_tool_calls_run_and_only_once(evidence):
    records, made = evidence.records, Counter(evidence.tool_calls)
    yield from (f"{run_id} made the call {what} {n} times" for (run_id, what), n in made.items() if n > 1)
    for run_id, run in records.runs.items():
        for step_id, version in _CALLS.items() if run["plan"] == PLAN else ():
            step = records.steps.get((run_id, step_id), {})
            if step and json.loads(step["input"])["arguments"] != {"run": run_id, "version": version}:
                yield f"{run_id} {step_id} showed its approver {step['input']}"
            is_approved = step.get("port") == "approved"
            if made[run_id, version] and not is_approved:
                yield f"{run_id} rolled back to {version}, which nobody had approved"
            if run["status"] == "succeeded" and (not step.get("port") or (is_approved and not made[run_id, version])):
                yield f"{run_id} succeeded, but {step_id} was left undecided, or was approved and never made"
