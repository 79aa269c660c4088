"""`notify`"""

from loopplan.base import limits
from loopplan.language.fields import conform
from loopplan.language.steps.notify import NotifyNode
from loopplan.language.typing_rules import STRING, required
from loopplan.model.step_requests import NoticeRequest
from workflows.kernel.machine import Machine, StepFailed
from workflows.kernel.state import Step

_MOST_MEMBERS = 100


def enter(machine: Machine, step: Step, node: NotifyNode) -> None:
    given = machine.evaluate(step, node.notify.to)
    names = conform(required("array", items=STRING), given if isinstance(given, list) else [given], "to", machine.meter)
    if len(names) > _MOST_MEMBERS or any(len(name) > limits.NAME_CHARACTERS for name in names):
        message = (
            f"a notice goes to at most {_MOST_MEMBERS} members, with names of up to {limits.NAME_CHARACTERS} characters"
        )
        raise StepFailed("limit.value_size", message)
    machine.wait(step, NoticeRequest(to=names, text=machine.text(step, node.notify.text)), "", with_input=False)
