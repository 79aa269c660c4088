"""Spans, and their export to an OpenTelemetry collector. `store/traces.py` makes those of runs and steps.

A span is a small object of our own until it ends, so the SDK is imported only if tracing is on. The SDK's provider is
never made the global one. The MCP and A2A libraries would then trace by themselves, and they record the text of errors.

A span holds only names, ids, numbers and error codes. Nothing here accepts a message, a path or a body.
"""

import logging
import os
import re
import secrets
import threading
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar, Token
from importlib.metadata import version
from typing import Any, Literal, NamedTuple, ParamSpec, Self, TypeVar
from urllib.parse import urlsplit

from loopplan.base.errors import ApiError

P = ParamSpec("P")
T = TypeVar("T")
Kind = Literal["INTERNAL", "SERVER", "CLIENT", "CONSUMER"]
Attributes = dict[str, str | int | list[str] | None]
Headers = Mapping[str, str] | list[tuple[str, str]]

_FLUSH_SECONDS = 2
_TRACEPARENT = re.compile(r"00-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})")
_ERROR_CODE = re.compile(r"(a2a\.)?[a-z_.]{1,64}")
_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")
_PROVIDERS = {
    "azure": "azure.ai.openai",
    "azure_ai": "azure.ai.inference",
    "bedrock": "aws.bedrock",
    "gemini": "gcp.gemini",
    "mistral": "mistral_ai",
    "ollama_chat": "ollama",
    "vertex_ai": "gcp.vertex_ai",
    "watsonx": "ibm.watsonx.ai",
    "xai": "x_ai",
}
"""The conventions' names for providers, where they differ from LiteLLM's."""


class SpanContext(NamedTuple):
    trace_id: int
    span_id: int
    sampled: bool

    @classmethod
    def parse(cls, traceparent: str | None) -> Self | None:
        found = _TRACEPARENT.fullmatch(traceparent or "")
        return cls(int(found[1], 16), int(found[2], 16), bool(int(found[3], 16) & 1)) if found else None

    @property
    def traceparent(self) -> str:
        return f"00-{self.trace_id:032x}-{self.span_id:016x}-{self.sampled:02x}"


class Span:
    """As a context manager, it is the parent of the spans that begin inside it, and it is exported at the end."""

    def __init__(
        self, name: str, context: SpanContext, parent: SpanContext | None, attributes: Attributes, kind: Kind
    ) -> None:
        self.name, self.context, self.parent, self.attributes, self.kind = name, context, parent, attributes, kind
        self.links: list[SpanContext] = []
        self.start_ns = time.time_ns()
        self.has_children = False
        self._token: Token[Span | None] | None = None

    def __enter__(self) -> Self:
        self._token = _current.set(self)
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if self._token:
            _current.reset(self._token)
        self.finish(error)

    def set(self, attributes: Attributes) -> None:
        self.attributes.update(attributes)

    def fail(self, code: str) -> None:
        """Plans and outside agents choose codes too, so one that does not look like a code is withheld."""
        self.set({"error.type": code if _ERROR_CODE.fullmatch(code) else "_OTHER"})

    def set_status_code(self, status: int) -> None:
        self.set({"http.response.status_code": status})
        if status >= (500 if self.kind == "SERVER" else 400):
            self.set({"error.type": str(status)})

    def finish(self, error: BaseException | None = None, end_ns: int | None = None) -> None:
        if isinstance(error, ApiError):
            self.fail(error.code)
        elif error:
            self.set({"error.type": type(error).__name__})
        if _exporter and self.context.sampled:
            _exporter.export(self, end_ns or time.time_ns())


class _NoSpan(Span):
    def __enter__(self) -> Self:
        return self

    def set(self, attributes: Attributes) -> None:
        pass


NO_SPAN: Span = _NoSpan("", SpanContext(0, 0, sampled=False), None, {}, "INTERNAL")
_current: ContextVar[Span | None] = ContextVar("span", default=None)
_exporter: "_Exporter | None" = None


def is_on() -> bool:
    return _exporter is not None


def current() -> Span | None:
    return _current.get()


def traceparent() -> str | None:
    """The current span, in the form in which it is stored and sent."""
    span = _current.get()
    return span.context.traceparent if span else None


def new_span_id() -> int:
    return secrets.randbits(64) or 1


def _child(name: str, attributes: Attributes, kind: Kind = "INTERNAL") -> Span:
    if (parent := _current.get()) is None:
        return NO_SPAN
    parent.has_children = True
    return Span(name, parent.context._replace(span_id=new_span_id()), parent.context, attributes, kind)


def _entry(name: str, stored_parent: str | None, attributes: Attributes, kind: Kind) -> Span:
    """Work that comes from elsewhere. It ignores the current span, which a background task may have inherited."""
    if _exporter is None:
        return NO_SPAN
    parent = SpanContext.parse(stored_parent)
    trace_id = parent.trace_id if parent else secrets.randbits(128) or 1
    sampled = parent.sampled if parent and kind != "SERVER" else _exporter.samples(trace_id, parent)
    return Span(name, SpanContext(trace_id, new_span_id(), sampled), parent, attributes, kind)


@contextmanager
def continuing(stored_parent: str | None) -> Iterator[None]:
    """Put what is stored inside the block in that trace, with no span of its own."""
    parent, span = _exporter and SpanContext.parse(stored_parent), _current.get()
    if parent and not (span and span.context.trace_id == parent.trace_id):
        span = Span("", parent, None, {}, "INTERNAL")
    token = _current.set(span)
    try:
        yield
    finally:
        _current.reset(token)


def request(method: str, headers: Sequence[tuple[bytes, bytes]]) -> Span:
    if _exporter is None:
        return NO_SPAN
    given = next((value.decode("latin-1") for name, value in headers if name == b"traceparent"), None)
    name, method = (method, method) if method in _METHODS else ("HTTP", "_OTHER")
    return _entry(name, given, {"http.request.method": method}, "SERVER")


def answered(span: Span, route: str, status: int) -> None:
    if span.context.sampled:
        span.name += f" {route}"
        span.set({"http.route": route})
        span.set_status_code(status)


def wake(stored_parent: str | None, tenant: str, subscriber: object, event_id: str) -> Span:
    attributes: Attributes = {"loopplan.tenant": tenant, "loopplan.event.id": event_id}
    return _entry(f"wake {subscriber}", stored_parent, attributes, "CONSUMER")


@contextmanager
def http_call(method: str, url: object, headers: Headers) -> Iterator[tuple[Span, Headers]]:
    """Gives the headers to send. The span never becomes the current one, because another task may read the response."""
    span = _child(method, {"http.request.method": method}, "CLIENT")
    if span is not NO_SPAN:
        span.set(_server(str(url)))
        pairs = list(headers.items() if isinstance(headers, Mapping) else headers)
        if not any(name.lower() == "traceparent" for name, _ in pairs):
            headers = [*pairs, ("traceparent", span.context.traceparent)]
    try:
        yield span, headers
    except BaseException as error:
        span.finish(None if "error.type" in span.attributes else error)
        raise
    span.finish()


def _server(url: str) -> Attributes:
    try:
        parts = urlsplit(url)
        port = parts.port or {"http": 80, "https": 443}.get(parts.scheme)
    except ValueError:
        return {}
    return {"server.address": parts.hostname, "server.port": port}


def as_agent(agent_id: str | None, run: Callable[P, Awaitable[T]]) -> Callable[P, Awaitable[T]]:
    async def traced(*arguments: P.args, **options: P.kwargs) -> T:
        attributes: Attributes = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": agent_id}
        with _child(f"invoke_agent {agent_id}", attributes):
            return await run(*arguments, **options)

    return traced if _exporter else run


def model_call(litellm_name: str, api_base: str | None) -> Span:
    if (parent := _current.get()) is None:
        return NO_SPAN
    provider, _, model = litellm_name.partition("/") if "/" in litellm_name else ("_OTHER", "", litellm_name)
    about: Attributes = {"gen_ai.provider.name": _PROVIDERS.get(provider, provider), "gen_ai.request.model": model}
    if "gen_ai.agent.name" in parent.attributes:
        parent.set(about)
    return _child(f"chat {model}", {"gen_ai.operation.name": "chat", **about, **_server(api_base or "")}, "CLIENT")


def note_usage(usage: Mapping[str, Any]) -> None:
    """Takes a reply's `usage`, in OpenAI's format."""
    if usage and (span := _current.get()):
        for theirs, ours in (("prompt_tokens", "input_tokens"), ("completion_tokens", "output_tokens")):
            if isinstance(count := usage.get(theirs), int) and 0 < count < 2**63:
                span.set({f"gen_ai.usage.{ours}": count})


def tool_call(name: str | None) -> Span:
    """The name is None for a tool that a model has made up, because it is then the model's text."""
    attributes: Attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name or "_OTHER"}
    return _child(f"execute_tool {name}" if name else "execute_tool", attributes)


def mcp_meta() -> Any:
    """The `_meta` of an MCP request, in which that protocol passes a trace on."""
    return {"traceparent": parent} if (parent := traceparent()) else None


@contextmanager
def exporting() -> Iterator[None]:
    """Trace for the length of the block, if the environment asks for it."""
    global _exporter
    if _exporter or not _is_asked_for():
        yield
        return
    exporter = _exporter = _Exporter()
    try:
        yield
    finally:
        _exporter = None
        exporter.close()


def _variable(*names: str) -> tuple[str, str]:
    """The first of these that is set, and its value."""
    return next(((name, value) for name in names if (value := os.environ.get(name, "").strip())), ("", ""))


def _otlp_variable(suffix: str) -> tuple[str, str]:
    return _variable(f"OTEL_EXPORTER_OTLP_TRACES_{suffix}", f"OTEL_EXPORTER_OTLP_{suffix}")


def _invalid(name: str, problem: str) -> ApiError:
    return ApiError(500, "settings.invalid", f"{name}: {problem}")


def _is_asked_for() -> bool:
    exporter = _variable("OTEL_TRACES_EXPORTER")[1].lower()
    endpoint_name, endpoint = _otlp_variable("ENDPOINT")
    if _variable("OTEL_SDK_DISABLED")[1].lower() == "true" or exporter == "none" or not (exporter or endpoint):
        return False
    if exporter not in ("", "otlp"):
        raise _invalid("OTEL_TRACES_EXPORTER", "expected `otlp` or `none`")
    name, protocol = _otlp_variable("PROTOCOL")
    if protocol not in ("", "http/protobuf"):
        raise _invalid(name, "only `http/protobuf` is supported; to run without tracing, set OTEL_TRACES_EXPORTER=none")
    if endpoint and not (endpoint.startswith(("http://", "https://")) and _server(endpoint).get("server.address")):
        raise _invalid(endpoint_name, "expected an http or https URL, such as http://collector:4318")
    return True


class _Exporter:
    """Hands spans to the SDK, whose thread sends them in batches, and whose queue drops spans when it is full."""

    def __init__(self) -> None:
        from opentelemetry import trace
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider, export, id_generator, sampling
        from opentelemetry.util.re import parse_env_headers

        class GivenIds(id_generator.IdGenerator):
            context = NO_SPAN.context

            def generate_span_id(self) -> int:
                return self.context.span_id

            def generate_trace_id(self) -> int:
                return self.context.trace_id

        # An empty variable counts as unset, which the SDK does not know of every one.
        for name in [name for name, value in os.environ.items() if name.startswith("OTEL_") and not value.strip()]:
            del os.environ[name]
        # Its warning about a malformed header quotes the header, which is the collector's key.
        logging.getLogger("opentelemetry.util.re").disabled = True
        name, headers = _otlp_variable("HEADERS")
        if not all(parse_env_headers(one, liberal=True) for one in headers.split(",") if one.strip()):
            raise _invalid(name, "expected `name=value` pairs with commas between them, and URL-encoded values")

        resource = Resource.create({"service.version": version("loopplan")})
        if str(resource.attributes["service.name"]).startswith("unknown_service"):
            resource = resource.merge(Resource({"service.name": "loopplan"}))
        self._api, self._ids = trace, GivenIds()
        try:
            # Sampling is decided where a trace enters loopplan, so the provider that exports takes every span.
            self._sampler = TracerProvider(resource=resource, shutdown_on_exit=False).sampler
            self._provider = TracerProvider(sampling.ALWAYS_ON, resource, False, id_generator=self._ids)
            self._provider.add_span_processor(export.BatchSpanProcessor(OTLPSpanExporter()))
        except ValueError as error:
            raise _invalid("OTEL_*", str(error)) from None
        self._tracer = self._provider.get_tracer("loopplan")

    def samples(self, trace_id: int, parent: SpanContext | None) -> bool:
        decision = self._sampler.should_sample(self._under(parent), trace_id, "").decision
        return decision is decision.RECORD_AND_SAMPLE

    def export(self, span: Span, end_ns: int) -> None:
        api, self._ids.context = self._api, span.context
        made = self._tracer.start_span(
            span.name,
            self._under(span.parent),
            api.SpanKind[span.kind],
            {name: value for name, value in span.attributes.items() if value is not None},
            [api.Link(self._converted(link)) for link in span.links],
            span.start_ns,
        )
        if "error.type" in span.attributes:
            made.set_status(api.StatusCode.ERROR)
        # A stored start may come from another machine's clock.
        made.end(max(end_ns, span.start_ns))

    def close(self) -> None:
        """The SDK would wait half a minute for a collector that does not answer."""
        flushing = threading.Thread(target=self._provider.shutdown, daemon=True)
        flushing.start()
        flushing.join(_FLUSH_SECONDS)

    def _under(self, parent: SpanContext | None) -> Any:
        api = self._api
        return api.set_span_in_context(api.NonRecordingSpan(self._converted(parent)) if parent else api.INVALID_SPAN)

    def _converted(self, context: SpanContext) -> Any:
        return self._api.SpanContext(context.trace_id, context.span_id, True, self._api.TraceFlags(context.sampled))
