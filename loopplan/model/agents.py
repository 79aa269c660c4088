"""What a team declares about an agent and its skills. Pure."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    StringConstraints,
    TypeAdapter,
    ValidationInfo,
    model_validator,
)

from loopplan import schemas
from loopplan.base.shapes import JsonObject, Name, StrictModel, is_stored
from loopplan.language.steps.call_tool import SERVER_TOOL
from loopplan.language.values import Value
from loopplan.model.channels import SigningSecret, Url
from loopplan.model.directory import Label, Listed
from loopplan.model.paths import Pattern, Template
from loopplan.model.secrets import MAY_BE_ENCRYPTED
from loopplan.model.tool_approvals import ToolApproval
from loopplan.schemas import JsonSchema

StopReason = Literal["completed", "max_steps", "max_tokens", "deadline"]
BUILT_IN_TOOLS = ("state_read", "state_list", "memory_read", "memory_write")
PLATFORM_KEYS = ("conversation_id", "confirmed_by")
"""The platform sets these in a request that came from a dialogue, so no input schema has a say in them."""


def _tool_name(text: str) -> str:
    if text not in BUILT_IN_TOOLS and not SERVER_TOOL.fullmatch(text):
        raise ValueError(f"expected one of {', '.join(BUILT_IN_TOOLS)}, or SERVER.TOOL for a tool of an MCP server")
    return text


BearerToken = Annotated[str, StringConstraints(pattern=r"^[!-~]+$", max_length=4096), MAY_BE_ENCRYPTED]
ToolName = Annotated[Label, AfterValidator(_tool_name)]
Prose = Annotated[str, StringConstraints(max_length=100_000)]


class GatedTool(StrictModel):
    """A tool whose every call waits for a person."""

    name: ToolName
    approval: ToolApproval


_TOOL_NAME = TypeAdapter[str](ToolName, config={"strict": True, "defer_build": True})


def _a_tool(written: Any) -> Any:
    """Choosing the form here gives the author one message, where the union would give one for each form."""
    if isinstance(written, dict | GatedTool):
        return GatedTool.model_validate(written)
    return _TOOL_NAME.validate_python(written)


class Skill(Listed):
    kind: Literal["Skill"] = "Skill"
    name: Label | None = None
    description: Prose | None = None
    instructions: Prose = ""
    output_schema: JsonSchema | None = Field(None, alias="output_schema")


class Budget(StrictModel):
    """What one run of the runtime may use."""

    max_steps: Annotated[int, Field(ge=1, le=100)] = 3
    max_tokens: Annotated[int, Field(ge=1, le=10_000_000)] = 100_000
    deadline_ms: Annotated[int, Field(ge=1, le=1_800_000)] = 60_000


class ContractInput(StrictModel):
    path: Template = "/tasks/{taskId}/requests/{requestId}"
    json_schema: JsonSchema | None = Field(None, alias="schema")

    @model_validator(mode="after")
    def _holds_without_platform_keys(self, info: ValidationInfo) -> Self:
        if not is_stored(info):
            self.problems({})
        return self

    def request_schema(self) -> JsonObject:
        """The schema of a request without the platform's own keys."""
        schema = dict(self.json_schema or {"type": "object"})
        if isinstance(schema.get("required"), list):
            schema["required"] = [key for key in schema["required"] if key not in PLATFORM_KEYS]
        if "properties" in schema:
            schema["properties"] = without_platform_keys(schema["properties"])
        return schema

    def problems(self, value: Any) -> str | None:
        """How a request breaks the schema, or None."""
        if self.json_schema is None:
            return None
        return schemas.problems(self.request_schema(), without_platform_keys(value))


def without_platform_keys(value: Any) -> Any:
    return {key: item for key, item in value.items() if key not in PLATFORM_KEYS} if isinstance(value, dict) else value


class ContractOutput(StrictModel):
    path: Template = "/tasks/{taskId}/agents/{agentId}/results/{eventId}"
    json_schema: JsonSchema | None = Field(None, alias="schema")
    """For the whole envelope."""


class ContractTrigger(StrictModel):
    pattern: Pattern
    when: Annotated[str, StringConstraints(min_length=1, max_length=4096)] | None = None


class Delivery(StrictModel):
    mode: Literal["local-skill", "intake-only", "supplier-attached", "plan"] = "local-skill"
    plan: Name | None = None
    input: dict[str, Value] = {}

    @model_validator(mode="after")
    def _names_a_plan_in_plan_mode(self) -> Self:
        if self.mode == "plan" and self.plan is None:
            raise ValueError("the mode `plan` needs `plan`, the name of the plan to start")
        if self.mode != "plan" and (self.plan or self.input):
            raise ValueError("`plan` and `input` belong to the mode `plan`")
        return self


class StateContract(StrictModel):
    version: Annotated[int, Field(ge=1, le=1_000_000)] = 2
    input: ContractInput = Field(default_factory=ContractInput)
    output: ContractOutput = Field(default_factory=ContractOutput)
    trigger: ContractTrigger
    delivery: Delivery = Field(default_factory=Delivery)


class Endpoint(StrictModel):
    url: Url


class DialogueProfile(StrictModel):
    endpoint: Endpoint | None = None


class Agent(Listed):
    secret_paths = ("gatewaySecret", "a2aToken")

    kind: Literal["Agent"] = "Agent"
    name: Label | None = None
    description: Prose | None = None
    status: Literal["active", "inactive"] = "active"
    instructions: Prose | None = None
    skill_ids: Annotated[list[Name], Field(max_length=100)] = []
    tools: Annotated[list[Annotated[ToolName | GatedTool, BeforeValidator(_a_tool)]], Field(max_length=100)] = []
    model: Label | None = None
    """One of the operator's models, by name."""
    budget: Budget = Field(default_factory=Budget)
    state_contract: StateContract | None = None
    external: bool = False
    gateway_url: Url | None = None
    gateway_secret: SigningSecret | None = Field(None, repr=False)
    a2a_endpoint: Url | None = Field(None, alias="a2aEndpoint")
    a2a_token: BearerToken | None = Field(None, alias="a2aToken", repr=False)
    dialogue: DialogueProfile | None = None
    acts_for_members: bool | None = None
    """Whether it may start a run on a member's behalf."""

    @model_validator(mode="after")
    def _can_deliver(self) -> Self:
        mode = self.state_contract and self.state_contract.delivery.mode
        if mode == "local-skill" and not self.skill_ids:
            raise ValueError("the delivery mode `local-skill` needs `skillIds`")
        if mode == "supplier-attached" and not self.a2a_endpoint:
            raise ValueError("the delivery mode `supplier-attached` needs `a2aEndpoint`")
        if self.gateway_secret and not self.gateway_url:
            raise ValueError("`gatewaySecret` needs `gatewayUrl`")
        if self.a2a_token and not self.dialogue_url:
            raise ValueError("`a2aToken` needs `a2aEndpoint` or `dialogue.endpoint.url`")
        return self

    @model_validator(mode="after")
    def _gates_each_tool_one_way(self) -> Self:
        if twice := [name for name in self.tool_approvals if self.tool_names.count(name) > 1]:
            raise ValueError(f'"{twice[0]}" needs approval, so it must be listed in `tools` only once')
        return self

    @property
    def tool_names(self) -> list[str]:
        return [tool if isinstance(tool, str) else tool.name for tool in self.tools]

    @property
    def tool_approvals(self) -> dict[str, ToolApproval]:
        """By the name of each tool that needs one."""
        return {tool.name: tool.approval for tool in self.tools if isinstance(tool, GatedTool)}

    def approvers(self) -> Iterator[tuple[str, str, tuple[str | int, ...]]]:
        """The kind, the name and the place of each member, scope and calendar that its tools' approvals name."""
        for index, tool in enumerate(self.tools):
            for kind, name, at in tool.approval.names() if isinstance(tool, GatedTool) else ():
                yield kind, name, ("tools", index, "approval", *at)

    @property
    def dialogue_url(self) -> str | None:
        """Where an outside agent holds its own dialogues."""
        return self.dialogue.endpoint.url if self.dialogue and self.dialogue.endpoint else self.a2a_endpoint

    @property
    def reached_by(self) -> Literal["facade", "inbox", "gateway", "a2a"]:
        """How work gets to this agent."""
        if self.a2a_endpoint:
            return "a2a"
        if self.gateway_url:
            return "gateway"
        return "inbox" if self.external or self.dialogue_url else "facade"
