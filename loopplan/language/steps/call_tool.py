"""`call_tool`: calls a tool of one of the operator's MCP servers, with no model in between."""

import re
from typing import Literal

from loopplan.base.shapes import JsonObject
from loopplan.language.configs import ConfigCheck
from loopplan.language.fields import Fields
from loopplan.language.signatures import Signatures
from loopplan.language.steps.base import EffectNode, EffectRequest, LazyModel, Ports, Retry, completed_or_failed
from loopplan.language.typing_rules import STRING, record
from loopplan.language.values import Value

# MCP only recommends a set of characters for a tool's name, and servers use others, such as "/", ":" and spaces.
SERVER_TOOL = re.compile(r"[\w-]+\.[^\x00-\x1f]+")


class CallTool(LazyModel):
    tool: str
    arguments: Value | None = None
    output: Fields | None = None
    retry: Retry | None = None


class ToolRequest(EffectRequest):
    kind: Literal["call_tool"] = "call_tool"
    tool: str
    arguments: JsonObject
    output: Fields | None

    def keys_not_sent(self) -> set[str]:
        return {"output"}


class ToolNode(EffectNode):
    label = "Tool call"
    icon = "call_tool"
    waits_for = "the tool"
    offline_output = {"text": ""}
    request = ToolRequest

    type: Literal["call_tool"]
    call_tool: CallTool

    def ports(self, signatures: Signatures) -> Ports:
        return completed_or_failed({"text": STRING} | (self.call_tool.output or {}))

    def check(self, config: ConfigCheck) -> None:
        if not SERVER_TOOL.fullmatch(self.call_tool.tool):
            config.report(("tool",), "field.invalid", "a tool is named SERVER.TOOL", "for example, crm.find_customer")
        config.name("tool", self.call_tool.tool, "tool")
        config.value(self.call_tool.arguments, record(None), "arguments")


NODE = ToolNode
