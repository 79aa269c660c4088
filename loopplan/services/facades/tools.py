"""The tools that a profile's whitelist can name. The built-in ones are confined to the task of their run."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from loopplan.agents.runtime import Tool
from loopplan.base import jsontext, limits
from loopplan.base.shapes import JsonObject
from loopplan.model import paths
from loopplan.model.access import Caller
from loopplan.model.agents import Agent
from loopplan.model.visibility import VisibleState, state_for_facade
from loopplan.services.container import Services
from loopplan.store import agent_runs, state

_PAGE = 100
_NOTE_BYTES = 16 * limits.KIB
_TEXT = {"type": "string"}
_NOTE_KEY = {"type": "string", "minLength": 1, "maxLength": 128}


@dataclass(frozen=True, slots=True)
class Memory:
    """What a run has noted for its task. It is stored with the run's answer, or not at all."""

    task_id: str
    written: JsonObject = field(default_factory=dict)


async def whitelisted(
    services: Services,
    tenant: str,
    agent: Agent,
    task_id: str | None,
    memory: Memory | None = None,
    partner: Caller | None = None,
    *,
    can_wait: bool = False,
) -> list[Tool]:
    """Those of the agent's tools that this run can have. `partner` is the person whom it talks with.

    A tool that needs approval is only for a run that `can_wait` for one.
    """
    names = [name for name in agent.tool_names if can_wait or name not in agent.tool_approvals]

    async def visible() -> VisibleState:
        return state_for_facade(await services.policies.of_tenant(tenant), agent.id, partner)

    known = _state_tools(services, tenant, task_id, visible) if task_id else []
    if memory:
        known += _memory_tools(services, tenant, memory)
    return [tool for tool in known if tool.name in names] + await services.mcp_tools.named(tenant, names)


def _state_tools(
    services: Services, tenant: str, task_id: str, visible: Callable[[], Awaitable[VisibleState]]
) -> list[Tool]:
    root = f"/tasks/{task_id}"

    def confined(text: str) -> str:
        path = paths.check_prefix(text if text.startswith(("/", "tasks/")) else f"{root}/{text}")
        if paths.namespace(path) != root:
            raise ValueError(f"only paths under {root} can be read")
        return path

    async def read(arguments: JsonObject) -> Any:
        path = confined(arguments["path"])
        entry = await state.entry(services.db, tenant, path)
        if entry and await state.is_visible(services.db, tenant, await visible(), entry):
            return {"path": path, "value": entry.value, "version": entry.version}
        raise ValueError(f"there is no entry at {path}")

    async def list_paths(arguments: JsonObject) -> Any:
        prefix = confined(arguments.get("prefix", ""))
        page = await state.entries(services.db, tenant, await visible(), prefix, arguments.get("cursor"), _PAGE)
        return {"paths": [entry.path for entry in page.items], "next": page.next}

    listing = f"List the paths of the entries under a prefix, by default {root}. Pass `next` as `cursor` for more."
    return [
        Tool("state_read", f"Read the JSON value at a path under {root}.", _object({"path": _TEXT}, "path"), read),
        Tool("state_list", listing, _object({"prefix": _TEXT, "cursor": _TEXT}), list_paths),
    ]


def _memory_tools(services: Services, tenant: str, memory: Memory) -> list[Tool]:
    async def read(arguments: JsonObject) -> Any:
        key = arguments.get("key")
        notes = await agent_runs.notes(services.db, tenant, memory.task_id, key, _PAGE) | memory.written
        return {name: value for name, value in notes.items() if key in (None, name)}

    async def write(arguments: JsonObject) -> Any:
        if jsontext.size(arguments["value"]) > _NOTE_BYTES:
            raise ValueError("a note may be at most 16 KiB of JSON")
        memory.written[arguments["key"]] = arguments["value"]
        return {"noted": arguments["key"]}

    reading = "Read what earlier runs noted about this task: one note by its key, or all of them."
    writing = "Note something about this task for later runs. A note replaces the one with the same key."
    note = {"key": _NOTE_KEY, "value": {"description": "Any JSON value"}}
    return [
        Tool("memory_read", reading, _object({"key": _NOTE_KEY}), read),
        Tool("memory_write", writing, _object(note, "key", "value"), write),
    ]


def _object(properties: JsonObject, *required: str) -> JsonObject:
    return {"type": "object", "properties": properties, "required": list(required)}
