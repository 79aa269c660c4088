"""`http_request`"""

from typing import Any
from urllib.parse import urlencode

from loopplan.base import clock, jsontext, limits
from loopplan.base.errors import ApiError
from loopplan.base.retries import read_retry_after
from loopplan.base.shapes import Failure, JsonObject
from loopplan.connectors.failures import DeliveryFailed
from loopplan.connectors.responses import Redactor, Response
from loopplan.language.steps.http_request import HttpCall
from loopplan.model.jobs import JobResult
from loopplan.model.runs import step_digest
from loopplan.model.verdict import declared_fields
from loopplan.services.connections import OpenConnection
from loopplan.services.runs.attempts import Attempt

_IDEMPOTENT_METHODS = ("GET", "HEAD", "PUT", "DELETE")
_NOT_REPEATED = "it may have been carried out, so it is not repeated"
_INTERRUPTED = Failure(code="http.interrupted", message=f"the worker was lost during the request; {_NOT_REPEATED}")
_BODY_SHOWN = 500
_TOO_LARGE = "the response is larger than the limit of 1 MiB"


async def perform(attempt: Attempt, request: HttpCall) -> JobResult:
    services, step = attempt.services, attempt.step
    connection = await services.connections.open(step.tenant, request.connection, step.plan)
    is_idempotent = connection.declared.idempotent or request.method in _IDEMPOTENT_METHODS
    body, headers = _body(request)
    headers += [*request.headers, ("idempotency-key", step_digest(step.run_id, step.subject))]
    http = await services.http()
    async with connection.turn(attempt.job):
        credentials = await connection.credentials(http)
        if clash := next((name for name, _ in request.headers if name.lower() in credentials.headers), None):
            raise ApiError(422, "http.request_invalid", f"the connection sets the header {clash}, so a step cannot")
        await attempt.begin(
            if_interrupted=None if is_idempotent else _INTERRUPTED, acts=request.method not in ("GET", "HEAD")
        )
        url, headers = connection.url(request.path, request.query), headers + list(credentials.headers.items())
        try:
            response = await http.fetch(request.method, url, headers, body, connection.timeout_seconds)
        except DeliveryFailed as error:
            raise _no_response(error, is_idempotent) from None
    credentials.has_worked |= response.status != 401
    if 200 <= response.status < 300:
        return JobResult(output=_output(request, response, credentials.redactor))
    has_stale_token = response.status == 401 and connection.forget_token(credentials)
    raise _bad_status(connection, response, credentials.redactor, is_idempotent, has_stale_token)


def _body(request: HttpCall) -> tuple[bytes | None, list[tuple[str, str]]]:
    """The body, and the header that says what it is, unless the step has its own."""
    if request.form is not None:
        text, kind = urlencode(request.form), "application/x-www-form-urlencoded"
    elif request.json_body is not None:
        text, kind = jsontext.dumps(request.json_body), "application/json"
    else:
        return None, []
    has_own = any(name.lower() == "content-type" for name, _ in request.headers)
    return text.encode(), [] if has_own else [("content-type", kind)]


def _no_response(error: DeliveryFailed, is_idempotent: bool) -> DeliveryFailed:
    if not error.sent:
        return DeliveryFailed("http.unreachable", error.message, retryable=error.retryable, sent=False)
    message = error.message if is_idempotent else f"{error.message}; {_NOT_REPEATED}"
    return DeliveryFailed("http.interrupted", message, retryable=is_idempotent)


def _bad_status(
    connection: OpenConnection, response: Response, redactor: Redactor, is_idempotent: bool, has_stale_token: bool
) -> DeliveryFailed:
    status, wait = response.status, read_retry_after(response.headers.get("retry-after"), clock.now())
    turned_away = status == 429 or (status == 503 and wait is not None) or has_stale_token
    message = f'"{connection.declared.id}" answered {status}'
    message += ", and no redirect is followed" if 300 <= status < 400 else ""
    if start := " ".join(redactor.text(response.text())[:_BODY_SHOWN].split()):
        message += f": {start}"
    return DeliveryFailed(
        "http.status",
        message,
        retryable=turned_away or (status >= 500 and is_idempotent),
        retry_after=wait,
        sent=not (turned_away or 400 <= status < 500),
        was_cut_off=status in (502, 504),
    )


def _output(request: HttpCall, response: Response, redactor: Redactor) -> JsonObject:
    if response.is_cut_off:
        raise ApiError(502, "http.output_invalid", _TOO_LARGE)
    body: Any = ""
    if response.body and (response.says_json or request.output is not None):
        try:
            body = redactor.value(response.json())
        except ValueError as error:
            kind = redactor.text(response.headers.get("content-type", "no content type"))[:100]
            raise ApiError(502, "http.output_invalid", f"the response ({kind}) is not JSON: {error}") from None
    elif response.body:
        body = redactor.text(response.text())
    if request.output is not None:
        body = declared_fields(request.output, body if response.body else {}, "http.output_invalid", "the response")
    headers = {name: value for name, value in response.headers.items() if name != "set-cookie"}
    output = {"status": response.status, "headers": redactor.value(headers), "body": "" if body is None else body}
    # Escaping makes a body that is not text up to six times as large.
    if jsontext.size(output) > limits.VALUE_BYTES:
        raise ApiError(502, "http.output_invalid", _TOO_LARGE)
    return output
