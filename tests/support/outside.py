"""The outside world on loopback: a webhook receiver, a mail server, and an agent on the A2A SDK's own server."""

import asyncio
import base64
import email
import email.policy
import json
import socket
import threading
from collections import defaultdict, deque
from contextlib import contextmanager
from dataclasses import dataclass

import uvicorn
from a2a.helpers import get_data_parts, new_data_part, new_task_from_user_message, new_text_part
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, AgentInterface, AgentSkill
from aiosmtpd.controller import Controller
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route

from loopplan.cli.stack.daemon import free_port
from tests.support.deployment import eventually

SECRET = "whsec_" + base64.b64encode(b"a key of twenty-four bytes").decode()


@contextmanager
def serving(make_app):
    """Serve `make_app(url)` on a thread, and give the URL."""
    listener = socket.create_server(("127.0.0.1", 0), backlog=2048)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    config = uvicorn.Config(make_app(url), log_config=None, ws="none", timeout_graceful_shutdown=0.1)
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    eventually(lambda: server.started, every=0.01)
    try:
        yield url
    finally:
        server.should_exit = True
        thread.join(10)


async def released(event):
    while not event.is_set():
        await asyncio.sleep(0.02)


@dataclass
class Received:
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Receiver:
    """Answers each path from its script, and then with 204. An entry is a status, a response, or an event to await."""

    def __init__(self):
        self.received, self.scripts = defaultdict(list), defaultdict(deque)
        self.on_request = None

    def app(self, url):
        self.url = url
        return Starlette(routes=[Route("/{path:path}", self._take, methods=["GET", "POST"])])

    def hook(self, path, *script):
        self.scripts[path].extend(script)
        return {"webhook": f"{self.url}/{path}", "secret": SECRET}

    def wait_for(self, path, count=1):
        eventually(lambda: len(self.received[path]) >= count)
        return self.received[path]

    async def _take(self, request):
        path, received = request.path_params["path"], Received(dict(request.headers), await request.body())
        self.received[path].append(received)
        if self.on_request:
            self.on_request(received)
        answer = self.scripts[path].popleft() if self.scripts[path] else 204
        if isinstance(answer, threading.Event):
            await released(answer)
            answer = 204
        return Response(status_code=answer) if isinstance(answer, int) else answer


class MailServer:
    def __init__(self):
        self.port, self.mail = free_port(), defaultdict(list)
        self._controller = Controller(self, hostname="127.0.0.1", port=self.port, server_hostname="localhost")

    def __enter__(self):
        self._controller.start()
        return self

    def __exit__(self, *_):
        self._controller.stop()

    async def handle_DATA(self, _server, _session, envelope):
        for recipient in envelope.rcpt_tos:
            self.mail[recipient].append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"


def parts(*items):
    return [new_text_part(item) if isinstance(item, str) else new_data_part(item) for item in items]


def completes(*items, once=None):
    """A behaviour: wait for the event, if any, then give one artifact of text and data."""

    async def behave(task, _context):
        await task.start_work()
        if once:
            await released(once)
        await task.add_artifact(parts(*items))
        await task.complete()

    return behave


class Supplier(AgentExecutor):
    """One agent at several paths: `streaming`, `polled` and `rest` by what its card offers, and `bare` with no card."""

    def __init__(self):
        self.behave, self.reply = completes({"result": "fine"}), None
        self.messages, self.cancelled, self.authorizations = [], [], set()
        self.requests, self.outage = 0, None
        """An outage is a status with which every request is answered."""

    def app(self, url):
        self.url = url
        inner = Starlette(routes=[self._mount(name) for name in ("streaming", "polled", "rest", "bare")])

        async def app(scope, receive, send):
            if scope["type"] == "http":
                self.authorizations.add(Request(scope).headers.get("authorization"))
                self.requests += 1
            await (Response(status_code=self.outage) if self.outage and "path" in scope else inner)(
                scope, receive, send
            )

        return app

    def _mount(self, name):
        binding = "HTTP+JSON" if name == "rest" else "JSONRPC"
        card = AgentCard(
            name=name,
            description="Does as the test says",
            version="1",
            supported_interfaces=[
                AgentInterface(url=f"{self.url}/{name}/a2a", protocol_binding=binding, protocol_version="1.0")
            ],
            capabilities=AgentCapabilities(streaming=name in ("streaming", "rest")),
            default_input_modes=["text/plain"],
            default_output_modes=["text/plain"],
            skills=[AgentSkill(id="work", name="work", description="Works", tags=["test"])],
        )
        handler = DefaultRequestHandler(self, InMemoryTaskStore(), card)
        doors = (
            create_rest_routes(handler, path_prefix="/a2a")
            if name == "rest"
            else create_jsonrpc_routes(handler, "/a2a")
        )
        return Mount(f"/{name}", routes=[*([] if name == "bare" else create_agent_card_routes(card)), *doors])

    def data(self, index=-1):
        return get_data_parts(self.messages[index].parts)[0]

    async def execute(self, context, event_queue):
        self.messages.append(context.message)
        task = TaskUpdater(event_queue, context.task_id, context.context_id)
        if self.reply:
            message = task.new_agent_message(parts(self.reply))
            message.ClearField("task_id")
            return await event_queue.enqueue_event(message)
        if not context.current_task:
            await event_queue.enqueue_event(new_task_from_user_message(context.message))
        return await self.behave(task, context)

    async def cancel(self, context, event_queue):
        self.cancelled.append(context.task_id)
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()
