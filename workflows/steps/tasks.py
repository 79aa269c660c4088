"""The nodes that one activity carries out, and how any step takes a result from outside."""

from loopplan.base import limits
from loopplan.base.shapes import Failure, JsonObject
from loopplan.language.fields import Fields, Nonconforming, conform_fields
from loopplan.language.nodes import AgentNode, ModelNode, ReadStateNode, WriteStateNode
from loopplan.model.messages import Accepted, ReportedError
from loopplan.model.step_requests import AgentRequest, ModelRequest, StateReadRequest, StateWriteRequest
from workflows.kernel.machine import Machine, StepFailed
from workflows.kernel.state import Step


def run_agent(machine: Machine, step: Step, node: AgentNode) -> None:
    config = node.run_agent
    task_ids = machine.names(step, [config.task_id] if config.task_id else [])
    ask = AgentRequest(
        agent=machine.value(step, config.agent), task_id=next(iter(task_ids), None), output=config.output
    )
    machine.wait(step, ask, ask.agent)


def call_model(machine: Machine, step: Step, node: ModelNode) -> None:
    config = node.call_model
    ask = ModelRequest(prompt=machine.text(step, config.prompt), model=config.model, output=config.output)
    machine.wait(step, ask, config.model or "", with_input=False)


def write_state(machine: Machine, step: Step, node: WriteStateNode) -> None:
    value = machine.evaluate(step, node.write_state.value)
    if machine.size_of(value) > limits.VALUE_BYTES:
        raise StepFailed("limit.value_size", "the value is larger than the limit of 1 MiB")
    ask = StateWriteRequest(path=machine.text(step, node.write_state.path, exact=True), value=value)
    machine.wait(step, ask, ask.path, with_input=False)


def read_state(machine: Machine, step: Step, node: ReadStateNode) -> None:
    ask = StateReadRequest(path=machine.text(step, node.read_state.path, exact=True), output=node.read_state.output)
    machine.wait(step, ask, ask.path, with_input=False)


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
