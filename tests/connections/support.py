"""A scripted REST service, a token endpoint and an MCP server, and plans that call them."""

import asyncio
import base64
import socketserver
import threading
from collections import defaultdict, deque
from contextlib import contextmanager
from dataclasses import dataclass
from urllib.parse import parse_qs, unquote_plus

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from tests.support.deployment import eventually, ok
from tests.support.outside import released
from tests.support.plans import edge, expr, node, plan, ref

OBJECT = {"type": "object", "required": True}


@dataclass
class Call:
    method: str
    target: str
    """The path and the query, as they were sent."""
    headers: Headers
    body: bytes


class Service:
    """Answers each path from its script, and then with `{}`.

    An entry is a status, a response, a function from the call to one of those, or an event to await.
    """

    def __init__(self):
        self.calls, self._scripts = [], defaultdict(deque)
        self.in_flight = self.most_in_flight = 0
        self.delay, self.default = 0, JSONResponse({})

    def app(self, url):
        self.url = url
        return self

    def script(self, path, *answers):
        self._scripts[path].extend(answers)

    def to(self, path):
        return [call for call in self.calls if call.target == path]

    def wait_for(self, count):
        eventually(lambda: len(self.calls) >= count)

    async def __call__(self, scope, receive, send):
        if scope["type"] != "http":
            return
        request, query = Request(scope, receive), scope["query_string"]
        target = (scope["raw_path"] + (b"?" + query if query else b"")).decode()
        self.calls.append(call := Call(request.method, target, request.headers, await request.body()))
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        script = self._scripts[scope["path"]]
        answer = script.popleft() if script else self.default
        if isinstance(answer, threading.Event):
            await released(answer)
            answer = JSONResponse({})
        elif not isinstance(answer, int | Response):
            answer = answer(call)
        await asyncio.sleep(self.delay)
        self.in_flight -= 1
        await (Response(status_code=answer) if isinstance(answer, int) else answer)(scope, receive, send)


class TokenEndpoint:
    """Grants `token-1`, `token-2` and so on at a service's `/token`."""

    def __init__(self, service, secret="a secret+of/the:client", *, in_body=False, expires_in=3600):
        self.granted, self._secret, self._in_body, self._expires_in = 0, secret, in_body, expires_in
        self.auth = {"oauth2": {"tokenUrl": f"{service.url}/token", "clientId": "shop", "clientSecret": secret}}
        service.script("/token", *[self._grant] * 20)

    def _grant(self, call):
        form = {name: value for name, (value,) in parse_qs(call.body.decode()).items()}
        if self._in_body:
            client = [form.get("client_id"), form.get("client_secret")]
        else:
            pair = base64.b64decode(call.headers.get("authorization", "").removeprefix("Basic ")).decode()
            client = [unquote_plus(part) for part in pair.split(":")]
        if client != ["shop", self._secret] or form["grant_type"] != "client_credentials":
            return JSONResponse({"error": "invalid_client", "error_description": str(client)}, 401)
        self.granted += 1
        return JSONResponse({"access_token": f"token-{self.granted}", "expires_in": self._expires_in})


@contextmanager
def answering_with(raw):
    """A server that reads a request, writes these bytes and hangs up. Gives its URL and the requests."""
    requests = []

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            requests.append(self.request.recv(65536))
            self.request.sendall(raw)

    with socketserver.TCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}", requests
        finally:
            server.shutdown()


class Warehouse:
    """An MCP server that notes the articles for which `reserve` and `stall` were called."""

    def __init__(self):
        self.called, self.server = [], MCPServer("warehouse", log_level=None)
        for tool in (self.reserve, self.stall, self.old_style, self.flood):
            self.server.tool()(tool)

    def reserve(self, sku: str, count: int = 1) -> dict[str, int | str]:
        self.called.append(sku)
        if sku.startswith("none"):
            raise ToolError(f"no such article: {sku}")
        return {"reserved": count, "shelf": "B4"}

    async def stall(self, sku: str) -> str:
        self.called.append(sku)
        await asyncio.sleep(120)
        return "late"

    def old_style(self):
        return '{"reserved": 2}'

    def flood(self):
        return "x" * (2**20 + 1)


def connect(team, url, name="erp", **more):
    return ok(team.admin.put(f"/api/connections/{name}", json={"baseUrl": url, **more}))


def request(name="call", path="/x", connection="erp", **config):
    return node(name, "http_request", {"connection": connection, "path": path, **config})


def calling(path="/x", input=None, **config):
    """One request. The run's output is the step's, under `response`."""
    response = expr("{'status': output.status, 'headers': output.headers, 'body': output.body}")
    edges = [edge("call.completed > done", response=response)]
    return plan([request("call", path, **config)], edges, input=input or {}, output={"response": OBJECT})


def using(tool, output=None, **config):
    """One call to a tool, whose output is the run's."""
    fields = {"text": {"type": "string", "required": True}} | (output or {})
    step = node("call", "call_tool", {"tool": tool, **({"output": output} if output else {}), **config})
    return plan([step], [edge("call.completed > done", **{n: ref(f"output.{n}") for n in fields})], output=fields)


def output(team, run):
    ended = team.ended(run)
    assert ended["status"] == "succeeded", ended["error"]
    return ended["output"]


def response(team, written=None, **body):
    return output(team, team.start(written or calling(), **body))["response"]


def retries(team, run):
    return [event for event in team.events(run) if event["type"] == "step.retrying"]


def rerun(team, run, **body):
    return team.admin.post(f"/api/runs/{run}/rerun", json=body)


def everything_stored(deployment):
    names = (name for name in deployment.mongo.list_collection_names() if name != "system.profile")
    return "".join(repr(list(deployment.mongo[name].find())) for name in names)
