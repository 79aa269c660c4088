"""Our MCP tools, served over streamable HTTP. Slow to import: see `lazy_imports.preload`."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from importlib.metadata import version
from typing import Annotated, Any

from fastapi import Request
from fastapi.exceptions import RequestValidationError
from mcp import types
from mcp.server import Server, ServerRequestContext
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from pydantic import Field, ValidationError
from starlette.types import Receive, Scope, Send

from api.errors import as_refusal
from loopplan.base import jsontext, limits
from loopplan.base.errors import not_found
from loopplan.base.shapes import JsonObject, Key, StrictModel
from loopplan.model.access import Caller
from loopplan.model.messages import Callback, Status
from loopplan.model.moments import Moment
from loopplan.services.container import Services
from loopplan.services.runs import answers, inbox, plans, queries, start
from loopplan.services.runs.start import RunRequest
from loopplan.store.run_lists import RunFilter
from loopplan.store.steps import InboxFilter

_Id = Annotated[str, Field(max_length=8192)]


class _Waits(StrictModel):
    wait: Annotated[float, Field(ge=0, description="Seconds to wait; more than 60 is 60")] = 0

    @property
    def seconds(self) -> float:
        return min(self.wait, limits.LONG_POLL_SECONDS)


class _Paged(StrictModel):
    cursor: Annotated[str, Field(max_length=2048, description="The `next` of the page before")] | None = None
    limit: Annotated[int, Field(ge=1, le=1000)] = 20


class ValidatePlan(StrictModel):
    source: Annotated[str, Field(description="The plan, as YAML or JSON text")]


class StartRun(RunRequest):
    idempotency_key: Key | None = None


class ReadRun(_Waits):
    run_id: _Id


class ListRuns(_Paged):
    plan: _Id | None = None
    status: Status | None = None
    key: Key | None = None
    waiting_on: Annotated[_Id | None, Field(description="A member's or an agent's id")] = None
    started_by: Annotated[_Id | None, Field(description="The starter's id")] = None
    q: Annotated[str, Field(max_length=256, description="A run's id, or words of its business key or input")] = ""
    since: Moment | None = None
    until: Moment | None = None


class ReadInbox(_Waits, _Paged):
    run_id: _Id | None = None


class CallBack(Callback):
    run_id: _Id
    step_id: _Id


async def validate_plan(services: Services, caller: Caller, given: ValidatePlan) -> JsonObject:
    """Check a plan without publishing it. Each diagnostic has a code, a line and a hint; a sound plan has none."""
    found = await plans.validate(services, caller, given.source.encode())
    return {"diagnostics": [diagnostic.model_dump(mode="json") for diagnostic in found]}


async def start_run(services: Services, caller: Caller, given: StartRun) -> JsonObject:
    """Start a run of a published plan. With an `idempotencyKey`, the same call again gives the same run."""
    request = RunRequest(**{name: getattr(given, name) for name in RunRequest.model_fields})
    run = await start.start_run(services, caller, request, given.idempotency_key)
    return run.model_dump(mode="json", include={"run_id", "status"})


async def read_run(services: Services, caller: Caller, given: ReadRun) -> JsonObject:
    """Read a run: its status and, unless it is `limited`, its output, error and steps. `wait` waits for its end."""
    return (await queries.read_run(services, caller, given.run_id, given.seconds)).model_dump(mode="json")


async def list_runs(services: Services, caller: Caller, given: ListRuns) -> JsonObject:
    """List or search the runs that you may read, newest first."""
    only = RunFilter.model_validate(dict(given))
    return (await queries.list_runs(services, caller, only, given.cursor, given.limit)).model_dump(mode="json")


async def read_inbox(services: Services, caller: Caller, given: ReadInbox) -> JsonObject:
    """List the work that waits for you, oldest first; answer each item with `call_back`. `wait` waits for the first."""
    page = await inbox.read_inbox(
        services, caller, InboxFilter(run_id=given.run_id), given.cursor, given.limit, given.seconds
    )
    # With a member's key the inbox holds approvals, and a model that saw their tokens could decide them by signal.
    items = [
        item.model_dump(mode="json", exclude={"token"} if item.kind == "approval" else None) for item in page.items
    ]
    return {"items": items, "next": page.next}


async def call_back(services: Services, caller: Caller, given: CallBack) -> JsonObject:
    """Answer an inbox item with `output` that fits its `outputSchema`, or with `error`. Safe to repeat with one key."""
    callback = Callback(output=given.output, error=given.error, idempotency_key=given.idempotency_key)
    return {"outcome": await answers.answer(services, caller, given.run_id, given.step_id, callback)}


@dataclass(frozen=True, slots=True)
class Offer:
    """A tool has its function's name, and its docstring is what the model reads."""

    call: Callable[[Services, Caller, Any], Awaitable[JsonObject]]
    arguments: type[StrictModel]
    read_only: bool = True


OFFERS = {
    offer.call.__name__: offer
    for offer in (
        Offer(validate_plan, ValidatePlan),
        Offer(start_run, StartRun, read_only=False),
        Offer(read_run, ReadRun),
        Offer(list_runs, ListRuns),
        Offer(read_inbox, ReadInbox),
        Offer(call_back, CallBack, read_only=False),
    )
}


log = logging.getLogger(__name__)

_INSTRUCTIONS = (
    "loopplan runs plans that people and agents share. Find your work with read_inbox and answer it with call_back. "
    "Approvals are decided by people, so there is no tool for them."
)


class McpServer:
    """It keeps no sessions, so any API process can take any request."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._tools = [
            types.Tool(
                name=name,
                description=offer.call.__doc__,
                input_schema=offer.arguments.model_json_schema(),
                annotations=types.ToolAnnotations(read_only_hint=offer.read_only),
            )
            for name, offer in OFFERS.items()
        ]
        server: Server[Any] = Server(
            "loopplan",
            version=version("loopplan"),
            instructions=_INSTRUCTIONS,
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
        )
        self._sessions = StreamableHTTPSessionManager(
            server, json_response=True, stateless=True, max_request_body_size=limits.REQUEST_BYTES
        )
        self._running = asyncio.Event()
        services.spawn(self._run())

    async def _run(self) -> None:
        async with self._sessions.run():
            self._running.set()
            await asyncio.Future()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """The request's state must hold its `caller`."""
        await self._running.wait()
        await self._sessions.handle_request(scope, receive, send)

    async def _list_tools(self, _context: object, _params: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=self._tools)

    async def _call_tool(
        self, context: ServerRequestContext[Any, Request], params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        assert context.request is not None
        try:
            if not (offer := OFFERS.get(params.name)):
                raise not_found("tool", params.name[:128])
            try:
                given = offer.arguments.model_validate(params.arguments or {})
            except ValidationError as error:
                raise RequestValidationError(error.errors()) from None
            return _result(await offer.call(self._services, context.request.state.caller, given))
        except Exception as error:
            if (refusal := as_refusal(error)).code == "internal":
                log.exception("an MCP tool failed")
            return _result(refusal.body(), failed=True)


def _result(body: JsonObject, *, failed: bool = False) -> types.CallToolResult:
    text = types.TextContent(text=jsontext.dumps(body))
    return types.CallToolResult(content=[text], structured_content=body, is_error=failed)
