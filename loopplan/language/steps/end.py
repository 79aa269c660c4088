"""`end`: finishes the run."""

from typing import Annotated, Literal

from pydantic import StringConstraints

from loopplan.base.shapes import CODE_PATTERN
from loopplan.language.configs import ConfigCheck
from loopplan.language.fields import Fields
from loopplan.language.signatures import Signatures
from loopplan.language.steps.base import LazyModel, Node, Ports

Code = Annotated[str, StringConstraints(pattern=CODE_PATTERN, max_length=128)]
ReplyStatus = Literal["ok", "declined", "needs_input", "not_applicable"]


class EndReply(LazyModel):
    """What this end means to the person who asked for the run."""

    status: ReplyStatus | None = None
    """Left out, it is `ok` for a succeeding end and `declined` for a failing one."""
    text: str


class End(LazyModel):
    outcome: Literal["succeeded", "failed"]
    code: Code | None = None
    reply: EndReply | None = None


class EndNode(Node):
    label = "End"
    icon = "end"
    syntaxes = ("graph",)

    type: Literal["end"]
    end: End

    def takes(self, signatures: Signatures) -> Fields | None:
        return signatures.plan_output if self.end.outcome == "succeeded" else self.input

    def ports(self, signatures: Signatures) -> Ports:
        return {}

    def check(self, config: ConfigCheck) -> None:
        config.only_with("outcome: failed", self.end.outcome == "failed", "code", self.end.code)
        if self.end.code and self.description and config.signatures.steps is not None:
            config.text("description", self.description)
        if reply := self.end.reply:
            with config.checking("reply", "text"):
                config.environment.check_text(reply.text)
            if reply.status == "ok" and self.end.outcome == "failed":
                message = "a failing end cannot tell the requester that all went well"
                config.report(("reply", "status"), "field.invalid", message, "write `declined`")
        if self.end.outcome == "succeeded" and self.input and config.signatures.plan_output not in (None, self.input):
            message = "a succeeding end takes the plan's `output` as its input"
            config.report_input("field.invalid", message, "remove this `input`")


NODE = EndNode
