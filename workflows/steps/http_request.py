"""`http_request`"""

from loopplan.base import limits
from loopplan.language import http_parts
from loopplan.language.evaluation import EvaluationFailed
from loopplan.language.steps.http_request import HttpCall, HttpNode
from workflows.kernel.machine import Machine, StepFailed
from workflows.kernel.state import Step


def enter(machine: Machine, step: Step, node: HttpNode) -> None:
    config = node.http_request
    values = (config.query, config.headers, config.json_body, config.form)
    query, headers, body, form = given = [value and machine.evaluate(step, value) for value in values]
    if sum(machine.size_of(part) for part in given if part) > limits.VALUE_BYTES:
        raise StepFailed("limit.value_size", "the request is larger than the limit of 1 MiB")
    try:
        request = HttpCall(
            connection=config.connection,
            method=config.method,
            path=http_parts.checked_path(machine.text(step, config.path, exact=True, escape=http_parts.path_segment)),
            query=http_parts.pairs(query, "query"),
            headers=http_parts.header_pairs(headers),
            json_body=body,
            form=None if form is None else http_parts.pairs(form, "form"),
            output=config.output,
        )
    except (ValueError, EvaluationFailed) as error:
        raise StepFailed("http.request_invalid", str(error)) from None
    machine.wait(step, request, f"{request.method} {request.connection}", with_input=False)
