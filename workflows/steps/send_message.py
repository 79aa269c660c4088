"""`send_message`"""

from loopplan.language.steps.send_message import MessageNode
from loopplan.model.step_requests import CallbackRequest, MessageRequest
from workflows.kernel.machine import Machine
from workflows.kernel.state import Step


def enter(machine: Machine, step: Step, node: MessageNode) -> None:
    config = node.send_message
    scope, text = machine.value(step, config.scope), machine.text(step, config.text)
    mentions = machine.names(step, config.mentions)
    if config.responder is None or config.work_scope is None:
        machine.wait(step, MessageRequest(scope=scope, text=text, mentions=mentions), "", with_input=False)
        return
    request = CallbackRequest(
        scope=scope,
        text=text,
        mentions=mentions,
        responder=machine.value(step, config.responder),
        work_scope=machine.value(step, config.work_scope),
        related_scopes=[machine.value(step, related) for related in config.related_scopes],
        output=config.callback_output or {},
    )
    machine.wait(step, request, text)
