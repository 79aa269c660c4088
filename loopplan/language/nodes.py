"""How each type of node is written."""

from typing import Annotated, ClassVar, Literal, get_args

from pydantic import AfterValidator, ConfigDict, StringConstraints
from pydantic import Field as Constraint

from loopplan.base import limits
from loopplan.base.shapes import CODE_PATTERN, Name, StrictModel
from loopplan.language.fields import FieldName, Fields, Id
from loopplan.language.times import parse_duration
from loopplan.language.values import Value


def _a_duration(text: str) -> str:
    parse_duration(text)
    return text


Duration = Annotated[str, AfterValidator(_a_duration)]
Code = Annotated[str, StringConstraints(pattern=CODE_PATTERN, max_length=128)]
Values = Annotated[list[Value], Constraint(max_length=100)]


class _OnDemand(StrictModel):
    """A plan uses few of these models, and building them all is much of what `loopplan validate` would take."""

    model_config = ConfigDict(defer_build=True)


class Retry(_OnDemand):
    max_attempts: Annotated[int, Constraint(ge=1, le=100)]
    backoff: Duration


class RequestApproval(_OnDemand):
    assignee: str
    summary: str
    retry: Retry | None = None
    exclude: Values = []


class SendMessage(_OnDemand):
    scope: Value
    text: str
    completion: Literal["sent", "callback"] = "sent"
    responder: Value | None = None
    work_scope: Value | None = None
    related_scopes: Values = []
    callback_output: Fields | None = None
    retry: Retry | None = None
    mentions: Values = []


class Assignment(_OnDemand):
    state: FieldName
    value: Value


class SetVariable(_OnDemand):
    assignments: Annotated[list[Assignment], Constraint(min_length=1)]


class Wait(_OnDemand):
    until: Value
    timeout: Duration | None = None
    retry: Retry | None = None


ReplyStatus = Literal["ok", "declined", "needs_input", "not_applicable"]


class EndReply(_OnDemand):
    """What this end means to the person who asked for the run."""

    status: ReplyStatus | None = None
    """Left out, it is `ok` for a succeeding end and `declined` for a failing one."""
    text: str


class End(_OnDemand):
    outcome: Literal["succeeded", "failed"]
    code: Code | None = None
    reply: EndReply | None = None


class Case(_OnDemand):
    port: Id
    when: str


class Condition(_OnDemand):
    cases: Annotated[list[Case], Constraint(min_length=1)]


class Parallel(_OnDemand):
    branches: Annotated[list[Id], Constraint(min_length=1)]
    join: Id


class FanOut(_OnDemand):
    items: Value
    max_concurrency: Annotated[int, Constraint(ge=1, le=limits.FAN_OUT_ITEMS)] = 10
    join: Id


class Join(_OnDemand):
    mode: Literal["all", "any", "count"] = "all"
    count: Annotated[int, Constraint(ge=1, le=limits.FAN_OUT_ITEMS)] | None = None
    distinct_by: FieldName | None = None


class Loop(_OnDemand):
    max_iterations: Annotated[int, Constraint(ge=1, le=limits.LOOP_PASSES)]
    while_: Annotated[str | None, Constraint(alias="while")] = None


class CallPlan(_OnDemand):
    plan: Name
    version: Annotated[int, Constraint(ge=1, lt=2**31)] | None = None


class RunAgent(_OnDemand):
    agent: Value
    task_id: Value | None = None
    output: Fields | None = None


class CallModel(_OnDemand):
    prompt: str
    model: str | None = None
    output: Fields | None = None


class WriteState(_OnDemand):
    path: str
    value: Value


class ReadState(_OnDemand):
    path: str
    output: Fields


class BaseNode(_OnDemand):
    entrances: ClassVar[tuple[str, ...]] = ("in",)

    id: Id
    description: str | None = None
    input: Fields = {}


class ApprovalNode(BaseNode):
    type: Literal["request_approval"]
    request_approval: RequestApproval


class MessageNode(BaseNode):
    type: Literal["send_message"]
    send_message: SendMessage


class VariableNode(BaseNode):
    type: Literal["set_variable"]
    set_variable: SetVariable


class WaitNode(BaseNode):
    type: Literal["wait"]
    wait: Wait


class EndNode(BaseNode):
    type: Literal["end"]
    end: End


class ConditionNode(BaseNode):
    type: Literal["condition"]
    condition: Condition


class ParallelNode(BaseNode):
    type: Literal["parallel"]
    parallel: Parallel


class FanOutNode(BaseNode):
    type: Literal["fan_out"]
    fan_out: FanOut


class JoinNode(BaseNode):
    entrances = ("in", "fail")

    type: Literal["join"]
    join: Join


class LoopNode(BaseNode):
    entrances = ("in", "next")

    type: Literal["loop"]
    loop: Loop


class CallPlanNode(BaseNode):
    type: Literal["call_plan"]
    call_plan: CallPlan


class AgentNode(BaseNode):
    type: Literal["run_agent"]
    run_agent: RunAgent


class ModelNode(BaseNode):
    type: Literal["call_model"]
    call_model: CallModel


class WriteStateNode(BaseNode):
    type: Literal["write_state"]
    write_state: WriteState


class ReadStateNode(BaseNode):
    type: Literal["read_state"]
    read_state: ReadState


Node = (
    ApprovalNode
    | MessageNode
    | VariableNode
    | WaitNode
    | EndNode
    | ConditionNode
    | ParallelNode
    | FanOutNode
    | JoinNode
    | LoopNode
    | CallPlanNode
    | AgentNode
    | ModelNode
    | WriteStateNode
    | ReadStateNode
)
TaggedNode = Annotated[Node, Constraint(discriminator="type")]
NODE_TYPES: dict[str, type[Node]] = {get_args(n.model_fields["type"].annotation)[0]: n for n in get_args(Node)}


def join_of(node: Node) -> str | None:
    """The join at which this node's branches end, if it has branches."""
    if isinstance(node, ParallelNode):
        return node.parallel.join
    return node.fan_out.join if isinstance(node, FanOutNode) else None
