"""`send_message`: posts a message in a scope, and can wait for an agent's callback."""

from typing import Literal

from pydantic.alias_generators import to_camel

from loopplan.language.configs import ConfigCheck
from loopplan.language.fields import Fields
from loopplan.language.signatures import Signatures
from loopplan.language.steps.base import LazyModel, Node, Ports, Retry, Values, completed_or_failed
from loopplan.language.typing_rules import optional, required
from loopplan.language.values import Value


class SendMessage(LazyModel):
    scope: Value
    text: str
    completion: Literal["sent", "callback"] = "sent"
    responder: Value | None = None
    work_scope: Value | None = None
    related_scopes: Values = []
    callback_output: Fields | None = None
    retry: Retry | None = None
    mentions: Values = []


class MessageNode(Node):
    label = "Message"
    icon = "send_message"
    is_call = True
    takes_with = True
    waits_for = "its message to be delivered"

    type: Literal["send_message"]
    send_message: SendMessage

    def ports(self, signatures: Signatures) -> Ports:
        return completed_or_failed(self.send_message.callback_output or {})

    def check(self, config: ConfigCheck) -> None:
        message, scope = self.send_message, required("scope")
        config.text("text", message.text)
        config.value(message.scope, scope, "scope")
        config.value(message.responder, required("agent"), "responder")
        config.value(message.work_scope, scope, "workScope")
        config.values("relatedScopes", message.related_scopes, scope)
        config.values("mentions", message.mentions, optional(required("member")))
        callback = message.completion == "callback"
        for key in ("responder", "work_scope", "callback_output"):
            config.only_with("completion: callback", callback, to_camel(key), getattr(message, key))
        if not callback:
            config.only_with("completion: callback", False, "relatedScopes", message.related_scopes or None)


NODE = MessageNode
