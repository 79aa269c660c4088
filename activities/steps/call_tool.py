"""`call_tool`. MCP has no idempotency keys, so a call that may have reached the tool is never repeated."""

from contextlib import suppress

from loopplan.agents.calls import UnbilledError
from loopplan.base import jsontext, limits, tracing
from loopplan.base.errors import ApiError
from loopplan.base.shapes import Failure
from loopplan.language.steps.call_tool import ToolRequest
from loopplan.model.jobs import JobResult
from loopplan.model.verdict import declared_fields
from loopplan.services.runs.attempts import Attempt

_INTERRUPTED = Failure(
    code="tool.interrupted",
    message="the worker was lost during the call; the tool may have acted, so it is not repeated",
)


async def perform(attempt: Attempt, request: ToolRequest) -> JobResult:
    services, tenant = attempt.services, attempt.step.tenant
    server, _, tool = request.tool.partition(".")
    await services.bulkhead.wait_for_room("mcp", server)
    with services.bulkhead.take("mcp", server):
        try:
            connection, _ = await services.mcp_tools.connect(tenant, server, [tool])
        except ApiError as error:
            return JobResult(error=Failure.of(error), retryable=isinstance(error, UnbilledError))
        await attempt.begin(if_interrupted=_INTERRUPTED, acts=True)
        with tracing.tool_call(request.tool):
            text, structured = await connection.call_for_step(tool, request.arguments)
    if jsontext.size([text, structured]) > limits.VALUE_BYTES:
        raise ApiError(502, "tool.output_invalid", "the tool's result is larger than the limit of 1 MiB")
    if structured is None and request.output:
        # Servers from before structured content put their JSON in the text.
        with suppress(ValueError):
            structured = jsontext.parse(text)
    fields = (
        declared_fields(request.output, structured or {}, "tool.output_invalid", "the result") if request.output else {}
    )
    return JobResult(output={"text": text} | fields)
