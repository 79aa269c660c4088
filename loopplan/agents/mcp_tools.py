"""The tools of the operator's MCP servers, which a profile whitelists as `server.tool`."""

from collections import defaultdict
from collections.abc import Collection
from functools import partial
from typing import TYPE_CHECKING, Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, SecretStr, StringConstraints, model_validator

from loopplan.agents.calls import legal_tool_name
from loopplan.agents.runtime import Tool
from loopplan.base import jsontext, lazy_imports
from loopplan.base.errors import ApiError
from loopplan.base.settings import Section
from loopplan.infra.platform import Platform

if TYPE_CHECKING:
    from mcp.types import Tool as McpTool

    from loopplan.agents.mcp_client import Connection


class McpServerEntry(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    url: SecretStr | None = None
    headers: dict[str, SecretStr] = {}
    command: str | None = None
    args: list[str] = []
    env: dict[str, SecretStr] = {}
    tenants: list[str] | None = None
    """Those that may use it; all, unless given."""
    timeout_seconds: Annotated[float, Field(gt=0, le=3600)] = 30

    @model_validator(mode="after")
    def _is_reached_one_way(self) -> Self:
        if (self.url is None) == (self.command is None):
            raise ValueError("give either `url` or `command`")
        return self


class McpSettings(Section):
    mcp_servers: dict[Annotated[str, StringConstraints(pattern=r"^[\w-]+$")], McpServerEntry] = {}


class McpTools:
    def __init__(self, platform: Platform) -> None:
        self._platform = platform
        self._entries = McpSettings.load().mcp_servers
        self._connections: dict[str, Connection] = {}

    async def named(self, tenant: str, names: Collection[str]) -> list[Tool]:
        """Refuses if one cannot be had: without its tool, a model would make the answer up."""
        wanted: dict[str, list[str]] = defaultdict(list)
        for server, _, tool in (name.partition(".") for name in dict.fromkeys(names) if "." in name):
            wanted[server].append(tool)
        return [tool for server, tools in wanted.items() for tool in await self._of_server(tenant, server, tools)]

    def serves(self, tenant: str, server: str) -> bool:
        entry = self._entries.get(server)
        return entry is not None and (entry.tenants is None or tenant in entry.tenants)

    async def connect(self, tenant: str, server: str, names: list[str]) -> tuple["Connection", dict[str, "McpTool"]]:
        """A connection that has just answered, and the tools that it offers, which include the named ones."""
        if not self.serves(tenant, server):
            raise ApiError(503, "mcp.not_configured", f'there is no MCP server "{server}": add it to loopplan.toml')
        await lazy_imports.preload("loopplan.agents.mcp_client")
        from loopplan.agents.mcp_client import Connection

        connection = self._connections.setdefault(server, Connection(self._platform, server, self._entries[server]))
        offered = await connection.tools()
        if missing := [name for name in names if name not in offered]:
            raise ApiError(503, "mcp.tool_missing", f'the MCP server "{server}" has no tool "{missing[0]}"')
        return connection, offered

    async def _of_server(self, tenant: str, server: str, names: list[str]) -> list[Tool]:
        connection, offered = await self.connect(tenant, server, names)
        return [
            Tool(
                name=f"{server}.{name}",
                description=offered[name].description or "",
                parameters=offered[name].input_schema,
                call=partial(connection.call, name),
                # The server checks the arguments, and its schema may have references that we would not follow.
                check=lambda _arguments: None,
                alias=alias(server, name),
                external=True,
            )
            for name in names
        ]


def alias(server: str, tool: str) -> str:
    """A name that providers accept, and that no other tool has."""
    plain = f"{server}__{tool}"
    fitted = legal_tool_name(plain)
    if fitted == plain and plain.find("__") == plain.rfind("__"):
        return plain
    return f"{fitted[:55]}_{jsontext.digest([server, tool])[:8]}"
