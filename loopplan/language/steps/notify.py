"""`notify`: tells members something on their own channels, with no scope."""

from contextlib import suppress
from typing import Literal

from loopplan.language.configs import ConfigCheck
from loopplan.language.diagnostics import CompileError
from loopplan.language.signatures import Signatures
from loopplan.language.steps.base import LazyModel, Node, Ports, Retry, completed_or_failed
from loopplan.language.typing_rules import required
from loopplan.language.values import Value


class Notify(LazyModel):
    to: Value
    text: str
    retry: Retry | None = None


class NotifyNode(Node):
    label = "Notice"
    icon = "send_message"
    waits_for = "its notice to be stored"

    type: Literal["notify"]
    notify: Notify

    def ports(self, signatures: Signatures) -> Ports:
        return completed_or_failed({})

    def check(self, config: ConfigCheck) -> None:
        to, member, is_list = self.notify.to, required("member"), False
        with suppress(CompileError):
            is_list = config.environment.type_of(to).type == "array"
        config.value(to, required("array", items=member) if is_list else member, "to")
        for index, name in enumerate(to.value if isinstance(to.value, list) else ()):
            config.name("member", name, "to", index)
        config.text("text", self.notify.text)


NODE = NotifyNode
