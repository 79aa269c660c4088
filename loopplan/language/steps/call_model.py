"""`call_model`: makes one call to a model."""

from typing import Literal

from loopplan.language.configs import ConfigCheck
from loopplan.language.fields import Fields
from loopplan.language.signatures import Signatures
from loopplan.language.steps.base import EffectNode, EffectRequest, LazyModel, Ports, Retry, completed_or_failed
from loopplan.language.typing_rules import STRING


class CallModel(LazyModel):
    prompt: str
    model: str | None = None
    output: Fields | None = None
    retry: Retry | None = None


class ModelRequest(EffectRequest):
    kind: Literal["call_model"] = "call_model"
    prompt: str
    model: str | None
    output: Fields | None
    retry: Retry | None = None


class ModelNode(EffectNode):
    label = "Model call"
    icon = "call_model"
    waits_for = "a model"
    is_irreversible = False
    offline_output = {"text": ""}
    request = ModelRequest

    type: Literal["call_model"]
    call_model: CallModel

    def ports(self, signatures: Signatures) -> Ports:
        return completed_or_failed({"text": STRING} | (self.call_model.output or {}))

    def check(self, config: ConfigCheck) -> None:
        config.text("prompt", self.call_model.prompt)


NODE = ModelNode
