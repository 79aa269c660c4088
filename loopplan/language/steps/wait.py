"""`wait`: a timer."""

from typing import Literal

from loopplan.language.configs import ConfigCheck
from loopplan.language.signatures import Signatures
from loopplan.language.steps.base import FAILURE, Duration, LazyModel, Node, Ports, Retry
from loopplan.language.times import parse_until
from loopplan.language.typing_rules import STRING
from loopplan.language.values import Value


class Wait(LazyModel):
    until: Value
    timeout: Duration | None = None
    retry: Retry | None = None


class WaitNode(Node):
    label = "Wait"
    icon = "wait"
    waits_for = "the time"

    type: Literal["wait"]
    wait: Wait

    def ports(self, signatures: Signatures) -> Ports:
        return {"completed": {}, "timed_out": {}, "failed": FAILURE}

    def check(self, config: ConfigCheck) -> None:
        until = self.wait.until
        if not isinstance(until.value, str):
            config.value(until, STRING, "until")
            return
        try:
            parse_until(until.value)
        except ValueError as error:
            config.report(("until", "value"), "field.invalid", f'"until": {error}')

    def cannot_fire(self, port: str) -> bool:
        return port == "timed_out" and self.wait.timeout is None


NODE = WaitNode
