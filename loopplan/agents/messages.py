"""Turns a conversation into the messages that one provider will accept. Pure.

A model's earlier message goes back to it as it came, with its tool calls, reasoning and signatures. There are three
exceptions, each of which would otherwise make the provider refuse the whole conversation:

- Another model's message goes as plain text, because its ids and signatures mean nothing to this one.
- Tool calls are left out when no tools are offered.
- Signed reasoning from an earlier turn is left out once anything before it has changed, as when the history has been
  trimmed. Anthropic's signatures cover what came before, and it needs them only for the turn in progress.
"""

from typing import Literal

from loopplan.agents.calls import Message, ModelCall
from loopplan.agents.replies import SIGNED_LISTS
from loopplan.base import jsontext
from loopplan.base.shapes import JsonObject

ReasoningRule = Literal["accepted", "required", "refused"]
"""What a provider makes of `reasoning_content` in an assistant's message."""

_NO_REASONING = "(not recorded)"
_NO_ANSWER = "(no answer)"


def for_provider(call: ModelCall, model: str, rule: ReasoningRule) -> tuple[list[Message], JsonObject]:
    """The messages to send, and the `source` to store with the reply."""
    sent: list[Message] = []
    prefix = jsontext.digest([model, call.tools])
    turn_start = max((n for n, message in enumerate(call.messages) if message["role"] == "user"), default=0)
    omitted_calls: dict[str, JsonObject] = {}
    for number, message in enumerate(call.messages):
        if message["role"] == "assistant":
            source, calls = message.get("source", {}), message.get("tool_calls", ())
            if source.get("model") != model or (calls and not call.tools):
                omitted_calls |= {made["id"]: made["function"] for made in calls}
                message = {"role": "assistant", "content": message["content"]}
                if calls and not message["content"].strip():
                    continue
            message = _assistant(message, rule, keep_signed=number > turn_start or source.get("prefix") == prefix)
        elif function := omitted_calls.pop(message.get("tool_call_id", ""), None):
            if number < turn_start and call.schema is None:
                continue
            # The work in progress still needs what the tool found.
            heading = f"The tool {function['name']} was called with {function['arguments']}, and returned this data:"
            message = {"role": "user", "content": f"{heading}\n{message['content']}"}
        prefix = jsontext.digest([prefix, message])
        _append(sent, message)
    return sent, {"model": model, "prefix": prefix}


def _assistant(message: Message, rule: ReasoningRule, *, keep_signed: bool) -> Message:
    left_out = {"source", *(["reasoning_content"] if rule == "refused" else [])}
    if not keep_signed and any(name in message for name in SIGNED_LISTS):
        left_out |= {*SIGNED_LISTS, "reasoning_content"}
    kept = {name: value for name, value in message.items() if name not in left_out}
    if not kept["content"].strip():
        kept["content"] = None if "tool_calls" in kept else _NO_ANSWER
    if rule == "required":
        kept.setdefault("reasoning_content", _NO_REASONING)
    return kept


def _append(sent: list[Message], message: Message) -> None:
    """Many chat templates insist that the user and the assistant take turns, so neighbours are joined."""
    if sent and sent[-1]["role"] == message["role"] != "tool":
        message = message | {"content": "\n\n".join(filter(None, [sent.pop()["content"], message["content"]]))}
    sent.append(message)
