"""An MCP server that stands in for a deployment system. It prints each rollback that it makes.

python ops_server.py 8402
"""

import sys

import uvicorn
from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

RELEASES = {"checkout": ["v40", "v41", "v42"], "search": ["v6", "v7"]}
running = {service: versions[-1] for service, versions in RELEASES.items()}
server = MCPServer("ops", log_level="WARNING")


@server.tool()
def status(service: str) -> dict[str, str | list[str]]:
    """The version that a service is running, and its releases from the oldest to the newest."""
    if service not in RELEASES:
        raise ToolError(f"the services are {', '.join(RELEASES)}")
    return {"running": running[service], "releases": RELEASES[service]}


@server.tool()
def rollback(service: str, version: str) -> str:
    """Put an earlier release of a service into production."""
    if version not in RELEASES.get(service, ()):
        raise ToolError(f"{service} has no release {version}")
    running[service] = version
    print(f"rolled {service} back to {version}", flush=True)
    return f"{service} is now running {version}"


if __name__ == "__main__":
    uvicorn.run(server.streamable_http_app(), host="127.0.0.1", port=int(sys.argv[1]), log_level="warning")
