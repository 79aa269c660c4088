"""What the stand-ins share: the script that they follow, and the server."""

import hashlib
import json
from dataclasses import dataclass, field

from aiohttp import web
from jsonschema import validate


@dataclass
class Say:
    """One reply, which each stand-in puts into its own format."""

    text: str | dict = ""
    """A dict is the JSON that the model means to give. A schema in the request constrains it."""
    calls: list[tuple[str, dict | str]] = field(default_factory=list)
    thought: str = "Let me think about this."
    ending: str = "stop"
    """Or "length", "filtered", "broken", or "cut" for a stream that just stops."""
    same_ids: bool = False


@dataclass
class Fail:
    status: int
    message: str = "scripted failure"
    headers: dict = field(default_factory=dict)
    details: dict = field(default_factory=dict)


@dataclass
class Raw:
    """An exact body: a dict is sent as JSON, and a list as the events of a stream."""

    body: dict | list


HANG_UP = object()


class Rejected(Exception):
    """The request breaks one of the provider's rules."""


def require(condition, message):
    if not condition:
        raise Rejected(message)


def sign(*facts):
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:24]


def pieces(text, size=5):
    return [text[start : start + size] for start in range(0, len(text), size)]


def objects_in(schema):
    if isinstance(schema, dict):
        if "object" in schema.get("type", ""):
            yield schema
        named = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values()]
        for inner in [*named, schema.get("items"), *schema.get("anyOf", [])]:
            yield from objects_in(inner)


def written(say, schema=None):
    """The text of a reply. Under a schema, a model cannot write an undeclared key or leave out a required one."""

    def constrained(value, rule):
        rule = next((option for option in rule.get("anyOf", []) if option.get("type") != "null"), rule)
        if isinstance(value, list):
            return [constrained(item, rule.get("items", {})) for item in value]
        if not isinstance(value, dict):
            return value
        declared, is_open = rule.get("properties", {}), rule.get("additionalProperties") is not False
        kept = {k: constrained(v, declared.get(k, {})) for k, v in value.items() if is_open or k in declared}
        return dict.fromkeys(rule.get("required", [])) | kept

    if isinstance(say.text, str):
        return say.text
    value = constrained(say.text, schema or {})
    validate(value, schema or {})
    return json.dumps(value)


class StandIn:
    """A subclass gives `model`, and `check`, `whole` and `events` for its format."""

    model = ""
    params = {}
    json_schema = True
    sends_done = False

    def __init__(self):
        self.script, self.requests, self.rejections = [], [], []

    async def start(self, port=0):
        app = web.Application()
        app.router.add_post("/{path:.*}", self._handle)
        self._runner = web.AppRunner(app, handler_cancellation=True, access_log=None, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", port).start()
        self.port = self._runner.addresses[0][1]
        return self

    async def stop(self):
        await self._runner.cleanup()

    def error(self, fail):
        return {"error": {"message": fail.message, "code": fail.status, **fail.details}}

    async def _handle(self, request):
        body = await request.json()
        self.requests.append(body)
        try:
            self.check(body)
            reply = self.script.pop(0)
        except Rejected as rejection:
            self.rejections.append(str(rejection))
            reply = Fail(400, str(rejection))
        if callable(reply):
            return await reply(request)
        if reply is HANG_UP:
            request.transport.close()
            return web.Response()
        if isinstance(reply, Fail):
            return web.json_response(self.error(reply), status=reply.status, headers=reply.headers)
        if isinstance(reply, Raw):
            content = reply.body
        elif body.get("stream") or "streamGenerateContent" in request.path:
            content = list(self.events(body, reply))
        else:
            content = self.whole(body, reply)
        if isinstance(content, dict):
            return web.json_response(content)
        names = [f"event: {event['type']}\n" if "type" in event else "" for event in content]
        text = "".join(f"{name}data: {json.dumps(event)}\n\n" for name, event in zip(names, content, strict=True))
        done = "data: [DONE]\n\n" if self.sends_done and getattr(reply, "ending", "") != "cut" else ""
        return web.Response(text=text + done, content_type="text/event-stream")
