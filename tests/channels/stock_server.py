"""A real MCP server. Run as a script, it speaks over its standard streams."""

import os
import threading

from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError

written_off = []
may_answer = threading.Event()
"""A write-off of the article `slow` is logged, and then stalls until this is set."""


def build():
    server = MCPServer("stock", log_level=None)

    @server.tool()
    def count(sku: str) -> dict[str, int]:
        """How many are in stock."""
        if sku != "A-1":
            raise ToolError(f"no such article: {sku}")
        return {"inStock": 7}

    @server.tool()
    def key(context: Context) -> str:
        return context.headers["x-key"][::-1]

    @server.tool()
    def process() -> dict[str, int | bool]:
        return {"id": os.getpid(), "seesOurSecret": "LOOPPLAN_SECRET" in os.environ}

    @server.tool()
    def write_off(sku: str) -> str:
        written_off.append(sku)
        if sku == "slow":
            may_answer.wait(90)
        return f"{sku} is written off"

    return server


if __name__ == "__main__":
    build().run()
