"""`read_state`: reads an entry of the state layer."""

from typing import Literal

from loopplan.language.configs import ConfigCheck
from loopplan.language.fields import Fields
from loopplan.language.signatures import Signatures
from loopplan.language.steps.base import EffectNode, EffectRequest, LazyModel, Ports, Retry, completed_or_failed


class ReadState(LazyModel):
    path: str
    output: Fields
    retry: Retry | None = None


class StateReadRequest(EffectRequest):
    kind: Literal["read_state"] = "read_state"
    path: str
    output: Fields


class ReadStateNode(EffectNode):
    label = "Read state"
    icon = "read_state"
    waits_for = "a read of"
    is_irreversible = False
    request = StateReadRequest

    type: Literal["read_state"]
    read_state: ReadState

    def ports(self, signatures: Signatures) -> Ports:
        return completed_or_failed(self.read_state.output)

    def check(self, config: ConfigCheck) -> None:
        config.text("path", self.read_state.path)


NODE = ReadStateNode
