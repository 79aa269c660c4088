"""Plans, readings and an MCP client that the tests of channels share."""

from contextlib import asynccontextmanager

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from tests.support.deployment import ok
from tests.support.plans import callback, edge, message, plan, ref


def retry(attempts):
    return {"maxAttempts": attempts, "backoff": "PT0.05S"}


def posting(text="Hello", **config):
    return plan([message("tell", text, **config)], ["tell.completed > done"])


def asking(output=None, **config):
    """One callback, whose output is the run's."""
    step = callback("ask", output=output, **config)
    fields = step["sendMessage"]["callbackOutput"]
    bindings = {name: ref(f"output.{name}") for name in fields}
    return plan([step], [edge("ask.completed > done", **bindings)], output=fields)


def set_channels(team, *channels):
    return ok(team.admin.put("/api/scopes/ops", json={"agents": ["bot"], "channels": list(channels)}))


def set_bot(team, **profile):
    return ok(team.admin.put("/api/agents/bot", json=profile))


def attempts(team, run, kind="delivery"):
    return [(e["type"].split(".")[1], e["attempt"]) for e in team.events(run) if e["type"].startswith(f"{kind}.")]


def cause(team, run):
    ended = team.ended(run)
    assert ended["status"] == "failed", ended
    return ended["error"]["cause"]


@asynccontextmanager
async def connected(user, mode="auto"):
    async with (
        httpx2.AsyncClient(headers={"Authorization": f"Bearer {user.key}"}, timeout=90, verify=False) as http,
        Client(streamable_http_client(f"{user.url}/mcp", http_client=http), mode=mode) as client,
    ):
        yield client
