"""An OTLP collector on loopback."""

from dataclasses import dataclass

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from starlette.requests import Request
from starlette.responses import Response

from tests.support.deployment import eventually
from tests.support.outside import released


@dataclass
class Span:
    name: str
    trace: str
    id: str
    parent: str
    attributes: dict
    links: list[str]
    failed: bool
    start: int
    end: int

    @property
    def traceparent(self):
        return f"00-{self.trace}-{self.id}-01"


def _read(span):
    attributes = {one.key: getattr(one.value, one.value.WhichOneof("value")) for one in span.attributes}
    ids = span.trace_id.hex(), span.span_id.hex(), span.parent_span_id.hex()
    links, failed = [link.span_id.hex() for link in span.links], span.status.code == span.status.STATUS_CODE_ERROR
    return Span(span.name, *ids, attributes, links, failed, span.start_time_unix_nano, span.end_time_unix_nano)


class Collector:
    def __init__(self):
        self.raw, self.spans, self.scopes = b"", [], set()
        self.hold, self.held = None, 0

    async def __call__(self, scope, receive, send):
        if scope["type"] != "http":
            return
        body = await Request(scope, receive).body()
        if self.hold:
            self.held += 1
            await released(self.hold)
        self.raw += body
        for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
            for group in resource.scope_spans:
                self.scopes.add(group.scope.name)
                self.spans += map(_read, group.spans)
        await Response()(scope, receive, send)

    def find(self, name, trace=None, **attributes):
        """The first such span, once it has come. In an attribute's name, `_` stands for a dot."""
        wanted = {f"loopplan.{key.replace('_', '.')}": value for key, value in attributes.items()}

        def matches(span):
            return span.name == name and trace in (None, span.trace) and wanted.items() <= span.attributes.items()

        return eventually(lambda: next(filter(matches, self.spans), None))

    def assert_tree(self, trace, expected, under=""):
        """The trace is this outline and nothing else, with children in the order of their starts."""

        def outline(spans, parent, depth):
            for span in sorted((one for one in spans if one.parent == parent), key=lambda one: (one.start, one.end)):
                yield "  " * depth + span.name + (f" ! {span.attributes['error.type']}" if span.failed else "")
                yield from outline(spans, span.id, depth + 1)

        lines = [line.removeprefix(" " * 8) for line in expected.strip("\n ").splitlines()]
        try:
            eventually(lambda: sum(span.trace == trace for span in self.spans) >= len(lines), 10)
        finally:
            spans = [span for span in self.spans if span.trace == trace]
            found = list(outline(spans, under, 0))
            assert found == lines, "\n".join(found)
        assert len({span.id for span in spans}) == len(spans) == len(lines)
