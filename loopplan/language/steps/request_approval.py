"""`request_approval`: waits for one member to approve or reject."""

from typing import Literal

from loopplan.language.configs import ConfigCheck
from loopplan.language.fields import Fields
from loopplan.language.signatures import Signatures
from loopplan.language.steps.base import FAILURE, LazyModel, Node, Ports, Retry, Values
from loopplan.language.typing_rules import STRING, optional, required

_DECISION: Fields = {"actor": required("member"), "comment": STRING, "decidedAt": required("timestamp")}


class RequestApproval(LazyModel):
    assignee: str
    summary: str
    retry: Retry | None = None
    exclude: Values = []


class ApprovalNode(Node):
    label = "Approval"
    icon = "request_approval"
    success_port = "approved"
    takes_with = True

    type: Literal["request_approval"]
    request_approval: RequestApproval

    def ports(self, signatures: Signatures) -> Ports:
        return {"approved": _DECISION, "rejected": _DECISION, "failed": FAILURE}

    def check(self, config: ConfigCheck) -> None:
        config.text("assignee", self.request_approval.assignee)
        config.name("member", self.request_approval.assignee, "assignee")
        config.text("summary", self.request_approval.summary)
        config.values("exclude", self.request_approval.exclude, optional(required("member")))


NODE = ApprovalNode
