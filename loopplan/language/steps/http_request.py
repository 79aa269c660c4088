"""`http_request`: calls a REST API through one of the tenant's connections."""

from contextlib import suppress
from typing import Annotated, Any, Literal

from pydantic import Field as Constraint

from loopplan.base.shapes import Name
from loopplan.language import http_parts
from loopplan.language.configs import ConfigCheck
from loopplan.language.diagnostics import CompileError
from loopplan.language.fields import Fields
from loopplan.language.placeholders import split
from loopplan.language.signatures import Signatures
from loopplan.language.steps.base import EffectNode, EffectRequest, LazyModel, Ports, Retry, completed_or_failed
from loopplan.language.typing_rules import ANY, INTEGER, optional, record
from loopplan.language.values import Value

Method = Literal["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"]


class HttpRequest(LazyModel):
    connection: Name
    method: Method = "GET"
    path: str
    query: Value | None = None
    headers: Value | None = None
    json_body: Annotated[Value | None, Constraint(alias="json")] = None
    form: Value | None = None
    output: Fields | None = None
    retry: Retry | None = None


class HttpCall(EffectRequest):
    kind: Literal["http_request"] = "http_request"
    connection: str
    method: Method
    path: str
    query: http_parts.Pairs
    headers: http_parts.Pairs
    json_body: Annotated[Any, Constraint(alias="json")]
    form: http_parts.Pairs | None
    output: Fields | None

    def keys_not_sent(self) -> set[str]:
        # Only the declared fields of a response are kept. A read can simply be made again to get others.
        return set() if self.method in ("GET", "HEAD") else {"output"}


class HttpNode(EffectNode):
    label = "HTTP request"
    icon = "http_request"
    waits_for = "the request"
    may_start_early = True
    offline_output = {"status": 200, "headers": {}, "body": {}}
    request = HttpCall

    type: Literal["http_request"]
    http_request: HttpRequest

    def ports(self, signatures: Signatures) -> Ports:
        body = ANY if self.http_request.output is None else record(self.http_request.output)
        return completed_or_failed({"status": INTEGER, "headers": record(None), "body": body})

    def check(self, config: ConfigCheck) -> None:
        call = self.http_request
        config.name("connection", call.connection, "connection")
        config.text("path", call.path)
        with config.checking("path"), suppress(CompileError):
            http_parts.checked_path("x".join(split(call.path)[::2]))
        config.value(call.json_body, optional(ANY), "json")
        for key in ("query", "headers", "form"):
            config.value(value := getattr(call, key), optional(record(None)), key)
            if value and isinstance(value.value, dict):
                with config.checking(key, "value"):
                    (http_parts.header_pairs if key == "headers" else http_parts.pairs)(value.value, key)
        if call.json_body and call.form:
            config.report(("form",), "field.invalid", "a request has one body", "give either `json` or `form`")
        elif call.method in ("GET", "HEAD") and (call.json_body or call.form):
            message = f"a {call.method} request has no body"
            config.report(("form" if call.form else "json",), "field.invalid", message, "add `method: POST`")


NODE = HttpNode
