"""What the server answers. Keys that a later server adds are ignored."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

JsonObject = dict[str, Any]
RunStatus = Literal["running", "undoing", "succeeded", "failed", "cancelled"]
StepStatus = Literal["waiting", "completed", "failed", "fenced"]
AnswerOutcome = Literal["applied", "replayed", "pending"]
"""`pending` means that the answer is stored, and that the run has not processed it yet."""


class Resource(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True, frozen=True)


class Actor(Resource):
    type: str
    id: str


class Failure(Resource):
    code: str
    message: str = ""


class Cause(Resource):
    """The step whose failure ended a run."""

    node_id: str
    step_id: str
    port: str | None = None
    code: str | None = None
    message: str | None = None


class RunError(Failure):
    cause: Cause | None = None
    not_undone: list[Cause] = []


class RunReply(Resource):
    status: str
    text: str


class Parent(Resource):
    run_id: str
    step_id: str


class PendingRetry(Resource):
    attempt: int
    error: Failure
    next_attempt_at: datetime


class WaitingStep(Resource):
    step_id: str
    node_id: str
    kind: str
    assignee: str | None = None
    candidates: list[str] | None = None
    since: datetime
    retry: PendingRetry | None = None


class RunSummary(Resource):
    run_id: str
    plan: str
    version: int
    status: RunStatus
    key: str | None = None
    started_by: Actor
    started_via: Actor | None = None
    """The agent that started the run on that member's behalf."""
    started_at: datetime
    ended_at: datetime | None = None
    error: RunError | None = None
    reply: RunReply | None = None
    parent: Parent | None = None
    rerun_of: str | None = None
    limited: bool = False
    """You were only asked to decide in the run, so all but its status and your own steps is left out."""


class Usage(Resource):
    calls: int
    prompt_tokens: int
    completion_tokens: int
    cost_usd: float | None
    """None if any of the calls went to a model whose price is unknown."""


class Run(RunSummary):
    input: JsonObject
    state: JsonObject
    output: JsonObject | None
    waiting: list[WaitingStep]
    usage: Usage | None = None
    """Of its model calls and those of its children. None if the run is `limited`."""


class Attempt(Resource):
    kind: str
    number: int
    opening: int
    started_at: datetime
    ended_at: datetime | None = None
    error: Failure | None = None


class RunStep(Resource):
    step_id: str
    node_id: str
    kind: str
    status: StepStatus
    port: str | None = None
    item: Any = None
    input: JsonObject
    request: JsonObject | None = None
    output: JsonObject | None = None
    error: Failure | None = None
    attempts: int
    attempt_log: list[Attempt]
    revision: int
    undone: bool
    child_run_id: str | None = None
    usage: Usage | None = None
    tool_calls: list[JsonObject] = []
    started_at: datetime
    ended_at: datetime | None = None


class Continued(Resource):
    """The ids of the steps that are kept and of those that are done anew, as far as that can be known beforehand."""

    run_id: str
    status: RunStatus
    reused: list[str]
    redone: list[str]


class Migrated(Continued):
    outcome: AnswerOutcome | None = None
    """None for a dry run."""


class RunEvent(Resource):
    seq: int
    at: datetime
    type: str
    step_id: str | None = None
    node_id: str | None = None
    port: str | None = None
    actor: Actor | None = None
    via: Actor | None = None
    code: str | None = None
    message: str | None = None
    attempt: int | None = None


class InboxItem(Resource):
    kind: str
    """`approval` or `callback`."""
    run_id: str
    step_id: str
    node_id: str
    plan: str
    text: str
    input: JsonObject
    token: str = Field(repr=False)
    """Whoever has it can answer the step, so it is kept out of logs."""
    client_message_id: str
    created_at: datetime
    revision: int = 1
    deadline: datetime | None = None
    form: JsonObject | None = None
    initial: JsonObject | None = None
    outcomes: list[str] | None = None
    scope: str | None = None
    work_scope: str | None = None
    related_scopes: list[str] | None = None
    output_schema: JsonObject | None = None


class Lease(Resource):
    claim_id: str
    claimed_until: datetime


class ClaimedItem(InboxItem, Lease):
    pass


class StateEntry(Resource):
    path: str
    value: Any
    version: int
    event_id: str
    seq: int
    actor: Actor
    updated_at: datetime


class StateEvent(Resource):
    event_id: str
    namespace: str
    seq: int
    path: str
    value: Any
    version: int
    actor: Actor
    at: datetime


class WriteReceipt(Resource):
    path: str
    version: int
    event_id: str
    seq: int
    dispatch: str


class Credential(Resource):
    type: str
    id: str | None = None
    issued_by: Actor | None = None


class AuditEntry(Resource):
    id: str
    at: datetime
    category: str
    type: str
    actor: Actor | None = None
    on_behalf_of: str | None = None
    credential: Credential | None = None
    plan: str | None = None
    run_id: str | None = None
    step_id: str | None = None
    subject: str | None = None
    details: JsonObject = {}
