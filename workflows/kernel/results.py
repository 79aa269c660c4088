"""How any waiting step takes a result from outside."""

from loopplan.base.shapes import Failure, JsonObject
from loopplan.language.fields import Fields, Nonconforming, conform_fields
from loopplan.model.messages import Accepted, ReportedError
from workflows.kernel.machine import Machine
from workflows.kernel.state import Step


def declared_output(machine: Machine, step: Step) -> Fields | None:
    return machine.signatures.ports(machine.plan.nodes[step.node])["completed"]


def complete(
    machine: Machine,
    step: Step,
    output: JsonObject | None,
    error: Failure | ReportedError | None,
    answer: Accepted | None = None,
) -> None:
    if error:
        return machine.fail(step, Failure(code=error.code, message=error.message), answer)
    fields = declared_output(machine, step)
    try:
        output = output if fields is None else conform_fields(fields, output or {})
    except Nonconforming as problem:
        return machine.fail(step, Failure(code="output.invalid", message=str(problem)), answer)
    machine.size_of(output)
    return machine.finish(step, "completed", output, answer)
