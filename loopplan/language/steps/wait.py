"""`wait`: a timer."""

from typing import Any, Literal

from pydantic import ValidationError, field_validator

from loopplan.language.configs import ConfigCheck
from loopplan.language.delays import BusinessDays, Delay
from loopplan.language.signatures import Signatures
from loopplan.language.steps.base import FAILURE, LazyModel, Node, Ports, Retry
from loopplan.language.times import parse_until
from loopplan.language.typing_rules import STRING, record, required
from loopplan.language.values import Value


class Wait(LazyModel):
    until: Value
    timeout: Delay | None = None
    retry: Retry | None = None

    @field_validator("until", mode="before", json_schema_input_type=Value | BusinessDays)
    @classmethod
    def _may_be_business_days(cls, written: Any) -> Any:
        return {"value": written} if isinstance(written, dict) and "businessDays" in written else written

    @property
    def counts_business_days(self) -> bool:
        return bool(self.until.entries) or isinstance(self.until.value, dict)


BUSINESS_DAYS = record({"businessDays": required("integer"), "calendar": STRING})


BUSINESS_DAYS_IN_WORDS = "business days as {businessDays: N, calendar: ID}, with N from 1 to 1,000"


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
        config.delay(self.wait.timeout, "timeout")
        if isinstance(until.value, dict):
            try:
                config.delay(BusinessDays.model_validate(until.value), "until")
            except ValidationError:
                config.report(("until",), "field.invalid", f"write {BUSINESS_DAYS_IN_WORDS}")
            return
        if not isinstance(until.value, str):
            config.value(until, BUSINESS_DAYS if self.wait.counts_business_days else STRING, "until")
            return
        try:
            parse_until(until.value)
        except ValueError as error:
            config.report(("until", "value"), "field.invalid", f'"until": {error}')

    def cannot_fire(self, port: str) -> bool:
        return port == "timed_out" and self.wait.timeout is None


NODE = WaitNode
