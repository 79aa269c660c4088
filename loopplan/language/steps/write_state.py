"""`write_state`: writes an entry in the state layer."""

from typing import Any, Literal

from loopplan.language.configs import ConfigCheck
from loopplan.language.signatures import Signatures
from loopplan.language.steps.base import EffectNode, EffectRequest, LazyModel, Ports, Retry, completed_or_failed
from loopplan.language.typing_rules import ANY, INTEGER, STRING
from loopplan.language.values import Value


class WriteState(LazyModel):
    path: str
    value: Value
    retry: Retry | None = None


class StateWriteRequest(EffectRequest):
    kind: Literal["write_state"] = "write_state"
    path: str
    value: Any


class WriteStateNode(EffectNode):
    label = "Write state"
    icon = "write_state"
    waits_for = "a write to"
    offline_output = {"eventId": "offline", "version": 1}
    request = StateWriteRequest

    type: Literal["write_state"]
    write_state: WriteState

    def ports(self, signatures: Signatures) -> Ports:
        return completed_or_failed({"eventId": STRING, "version": INTEGER})

    def check(self, config: ConfigCheck) -> None:
        config.text("path", self.write_state.path)
        config.value(self.write_state.value, ANY, "value")


NODE = WriteStateNode
