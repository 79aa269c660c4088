"""`wait_for_state`: waits until an entry of the state layer exists and passes a test."""

from typing import Literal

from loopplan.base.shapes import JsonObject
from loopplan.language.configs import ConfigCheck
from loopplan.language.fields import Fields
from loopplan.language.signatures import Signatures
from loopplan.language.steps.base import EffectNode, EffectRequest, LazyModel, Ports, completed_or_failed
from loopplan.language.typing_rules import ANY
from loopplan.language.values import Environment


class WaitForState(LazyModel):
    path: str
    when: str | None = None
    output: Fields = {}


class StateWaitRequest(EffectRequest):
    kind: Literal["wait_for_state"] = "wait_for_state"
    path: str
    when: str | None
    data: JsonObject
    """What `when` reads of the run, as it was when the step began."""
    output: Fields
    version: int
    """Of the plan, whose types `when` is evaluated with."""

    def keys_not_sent(self) -> set[str]:
        return {"version"}


def with_value(environment: Environment) -> Environment:
    return environment.with_name("value", ANY)


class WaitForStateNode(EffectNode):
    label = "Wait for state"
    icon = "wait_for_state"
    waits_for = "an entry at"
    is_call = False
    is_irreversible = False
    request = StateWaitRequest

    type: Literal["wait_for_state"]
    wait_for_state: WaitForState

    def ports(self, signatures: Signatures) -> Ports:
        return completed_or_failed(self.wait_for_state.output)

    def check(self, config: ConfigCheck) -> None:
        config.text("path", self.wait_for_state.path)
        if self.wait_for_state.when is not None:
            with config.checking("when"):
                with_value(config.environment).check_test(self.wait_for_state.when)


NODE = WaitForStateNode
