"""A scripted OpenAI-compatible provider on loopback."""

import asyncio
import json
import socket
import threading
from collections import deque
from dataclasses import dataclass, field
from itertools import chain, zip_longest

from aiohttp import web


@dataclass
class Reply:
    text: str | list[str] = ""
    """A list gives the pieces of a stream."""
    calls: list[tuple[str, dict | str]] = field(default_factory=list)
    """Tool calls, whose arguments a stream splits into pieces."""
    index: int | None = None
    """Streams the tool calls one after another, all under this index."""
    never_streams: bool = False
    reasoning: str = ""
    usage: tuple[int, int] | None = (20, 10)
    finish: str | None = None
    status: int = 200
    error: str = "scripted failure"
    headers: dict = field(default_factory=dict)
    delay: float = 0
    gap: float = 0
    """Seconds between the pieces of a stream."""
    hold: threading.Event | None = None
    """Stalls until it is set: a stream after its first piece, a whole answer before it begins."""
    cut: str | None = None
    """Ends after the first piece: "abruptly" drops the connection, "quietly" ends the response as if all were well."""

    @property
    def pieces(self):
        if isinstance(self.text, list):
            return self.text
        return [self.text[start : start + 4] for start in range(0, len(self.text), 4)]

    def tool_calls(self):
        for index, (name, arguments) in enumerate(self.calls):
            text = arguments if isinstance(arguments, str) else json.dumps(arguments)
            function = {"name": name, "arguments": text}
            yield {"id": f"call_{index}", "type": "function", "function": function}

    def deltas(self):
        if self.reasoning:
            yield {"role": "assistant", "reasoning_content": self.reasoning}
        for piece in self.pieces:
            yield {"content": piece}
        split = [_split(call, n if self.index is None else self.index) for n, call in enumerate(self.tool_calls())]
        # Interleaved where their indexes can tell the pieces apart.
        for piece in filter(None, chain(*(zip_longest(*split) if self.index is None else split))):
            yield {"tool_calls": [piece]}

    def ending(self):
        return self.finish or ("tool_calls" if self.calls else "stop")

    def counted(self):
        if self.usage is None:
            return {}
        prompt, completion = self.usage
        return {"usage": {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": sum(self.usage)}}


def _split(call, index):
    text = call["function"]["arguments"]
    yield call | {"index": index, "function": call["function"] | {"arguments": ""}}
    for start in range(0, len(text), 5):
        yield {"index": index, "function": {"arguments": text[start : start + 5]}}


def envelope(data=None, status="ok", summary="Done.", **options):
    """A reply that holds an envelope."""
    return Reply(json.dumps({"status": status, "summary": summary, "data": data or {}}), **options)


def deepseek_objection(body):
    """Why DeepSeek would answer 400, if it would."""
    mode = body.get("response_format", {}).get("type")
    if mode == "json_schema":
        return "This response_format type is unavailable now"
    if mode == "json_object" and not any("json" in (m.get("content") or "") for m in body["messages"]):
        return "Prompt must contain the word 'json' in some form"
    if any(m.get("tool_calls") and not m.get("reasoning_content", "").strip() for m in body["messages"]):
        return "The reasoning_content in the thinking mode must be passed back to the API"
    return None


class ModelServer:
    """Gives the scripted replies in order, then `default`: a Reply, or a function from the request's body to one."""

    def __init__(self, port=0):
        self._socket = socket.create_server(("127.0.0.1", port), backlog=1024)
        self.url = f"http://127.0.0.1:{self._socket.getsockname()[1]}/v1"
        self.open = 0
        self.reset()

    def reset(self):
        self.default = Reply("Hello there.")
        self.requests = []
        self.billed = []
        """The prompt and completion tokens of each request that has had its reply."""
        self.most_open = 0
        self._script = deque()

    def script(self, *replies):
        self._script.extend(replies)

    def env(self):
        return {"LOOPPLAN_MODEL": "openai/scripted", "LOOPPLAN_MODEL_API_BASE": self.url, "OPENAI_API_KEY": "sk-test"}

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _start(self):
        app = web.Application(client_max_size=32 * 1024 * 1024)
        app.router.add_post("/v1/chat/completions", self._handle)
        self._runner = web.AppRunner(app, handler_cancellation=True, access_log=None, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.SockSite(self._runner, self._socket, backlog=1024).start()

    async def _handle(self, request):
        body = await request.json()
        reply = self._script.popleft() if self._script else self.default
        self.open += 1
        self.most_open = max(self.most_open, self.open)
        self.requests.append(body)
        try:
            reply = reply(body) if callable(reply) else reply
            if "deepseek" in body["model"] and (objection := deepseek_objection(body)):
                reply = Reply(status=400, error=objection)
            await asyncio.sleep(reply.delay)
            self.billed.append(reply.usage if reply.status == 200 else (0, 0))
            if reply.status != 200:
                error = {"error": {"message": reply.error, "type": "scripted"}}
                return web.json_response(error, status=reply.status, headers=reply.headers)
            return await (_stream if body.get("stream") and not reply.never_streams else _whole)(request, body, reply)
        finally:
            self.open -= 1


async def _stall(reply):
    while reply.hold and not reply.hold.is_set():
        await asyncio.sleep(0.01)


def _frame(body, kind, **rest):
    return {"id": "chatcmpl-1", "object": kind, "created": 1, "model": body["model"], **rest}


async def _whole(request, body, reply):
    await _stall(reply)
    if reply.cut:
        request.transport.close()
    message = {"role": "assistant", "content": "".join(reply.pieces) or None}
    if reply.calls:
        message["tool_calls"] = list(reply.tool_calls())
    if reply.reasoning:
        message["reasoning_content"] = reply.reasoning
    choices = [{"index": 0, "message": message, "finish_reason": reply.ending()}]
    return web.json_response(_frame(body, "chat.completion", choices=choices, **reply.counted()))


async def _stream(request, body, reply):
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)

    async def send(**chunk):
        await response.write(f"data: {json.dumps(_frame(body, 'chat.completion.chunk', **chunk))}\n\n".encode())

    for delta in reply.deltas():
        await send(choices=[{"index": 0, "delta": delta, "finish_reason": None}])
        await _stall(reply)
        if reply.gap:
            await asyncio.sleep(reply.gap)
        if reply.cut == "abruptly":
            request.transport.close()
        if reply.cut:
            return response
    await send(choices=[{"index": 0, "delta": {}, "finish_reason": reply.ending()}])
    if reply.usage and body.get("stream_options", {}).get("include_usage"):
        await send(choices=[], **reply.counted())
    await response.write(b"data: [DONE]\n\n")
    return response
