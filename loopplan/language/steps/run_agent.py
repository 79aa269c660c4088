"""`run_agent`: runs a facade on the node's input."""

from typing import Literal

from loopplan.language.configs import ConfigCheck
from loopplan.language.fields import Fields
from loopplan.language.signatures import Signatures
from loopplan.language.steps.base import EffectNode, EffectRequest, LazyModel, Ports, Retry, completed_or_failed
from loopplan.language.typing_rules import STRING, optional, required
from loopplan.language.values import Value


class RunAgent(LazyModel):
    agent: Value
    task_id: Value | None = None
    output: Fields | None = None
    retry: Retry | None = None


class AgentRequest(EffectRequest):
    kind: Literal["run_agent"] = "run_agent"
    agent: str
    task_id: str | None
    output: Fields | None
    retry: Retry | None = None


class AgentNode(EffectNode):
    label = "Agent"
    icon = "run_agent"
    takes_with = True
    waits_for = "the agent"
    # A facade marks its run itself, just before it calls an outside tool.
    is_irreversible = False
    may_start_early = True
    offline_output = {"text": ""}
    request = AgentRequest

    type: Literal["run_agent"]
    run_agent: RunAgent

    def ports(self, signatures: Signatures) -> Ports:
        return completed_or_failed({"text": STRING} | (self.run_agent.output or {}))

    def check(self, config: ConfigCheck) -> None:
        config.value(self.run_agent.agent, required("agent"), "agent")
        config.value(self.run_agent.task_id, optional(STRING), "taskId")


NODE = AgentNode
