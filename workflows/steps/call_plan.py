"""`call_plan`. The child is a run of its own, which the commit starts and which reports back as a callback."""

from loopplan.base import limits
from loopplan.language.fields import conform_fields
from loopplan.language.steps.call_plan import CallPlanNode
from loopplan.model.step_requests import ChildRunRequest
from workflows.kernel.machine import Machine, StepFailed
from workflows.kernel.state import Step


def enter(machine: Machine, step: Step, node: CallPlanNode) -> None:
    # Only a plan that is tested offline can lack its callee.
    callee = machine.plan.callees.get(node.id)
    child_input = conform_fields(callee.input, step.input, meter=machine.meter) if callee and node.input else step.input
    if machine.size_of(child_input) > limits.VALUE_BYTES:
        raise StepFailed("limit.value_size", "the called plan's input is larger than the limit of 1 MiB")
    request = ChildRunRequest(plan=node.call_plan.plan, version=callee.version if callee else 0, input=child_input)
    machine.wait(step, request, request.plan, with_input=False)
