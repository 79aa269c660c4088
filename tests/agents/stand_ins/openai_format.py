"""OpenAI's chat completions, and the providers that each have their own variant of them."""

import json
import re
from itertools import pairwise

from tests.agents.stand_ins.base import Rejected, StandIn, objects_in, pieces, require, sign, written

USAGE = {"prompt_tokens": 20, "completion_tokens": 10, "total_tokens": 30}


def chunk(delta, finish=None):
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    return {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": [choice]}


def completion(message, finish="stop"):
    choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": finish}
    return {"id": "c", "object": "chat.completion", "created": 1, "model": "m", "choices": [choice], "usage": USAGE}


def assistants(messages):
    return [message for message in messages if message["role"] == "assistant"]


def this_turn(body):
    return body["messages"][max(n for n, m in enumerate(body["messages"]) if m["role"] == "user") :]


class Compatible(StandIn):
    sends_done = True
    endings = {"stop": "stop", "length": "length", "filtered": "content_filter", "broken": "error"}
    extra_keys = set()

    def check(self, body):
        waiting, seen = [], set()
        for message in body["messages"]:
            unknown = message.keys() - {"role", "content", "tool_calls", "tool_call_id"} - self.extra_keys
            require(not unknown, f"property {unknown} is unsupported")
            require(message.get("content") or message.get("tool_calls"), "a message needs content or tool calls")
            require(message.get("tool_calls") != [], "tool_calls is an empty array")
            if message["role"] == "tool":
                require(message["tool_call_id"] in waiting, "a tool message must answer a call")
                waiting.remove(message["tool_call_id"])
                continue
            require(not waiting, "every tool call must be followed by its result")
            for call in message.get("tool_calls", []):
                require(call["id"] and call["id"] not in seen, "duplicate tool call id")
                require(re.fullmatch(r"[\w-]{1,64}", call["function"]["name"], re.ASCII), "invalid function name")
                try:
                    require(isinstance(json.loads(call["function"]["arguments"]), dict), "arguments must be an object")
                except ValueError:
                    raise Rejected("a tool call's arguments are not JSON") from None
                waiting.append(call["id"])
                seen.add(call["id"])
        require(not waiting, "every tool call must be followed by its result")
        if body.get("response_format", {}).get("type") == "json_object":
            require("json" in json.dumps(body["messages"]).lower(), "the prompt must contain the word 'json'")

    def schema(self, body):
        return body.get("response_format", {}).get("json_schema", {}).get("schema")

    def reasoning(self, body, say):
        return {}

    def reasoning_deltas(self, body, say):
        return [{name: piece} for name, text in self.reasoning(body, say).items() for piece in pieces(text)]

    def tool_calls(self, body, say):
        return [
            {
                "id": "call_0" if say.same_ids else f"call_{len(self.requests)}_{number}",
                "type": "function",
                "function": {"name": name, "arguments": given if isinstance(given, str) else json.dumps(given)},
            }
            for number, (name, given) in enumerate(say.calls)
        ]

    def call_deltas(self, calls):
        for index, call in enumerate(calls):
            yield {"tool_calls": [call | {"index": index, "function": call["function"] | {"arguments": ""}}]}
            for piece in pieces(call["function"]["arguments"]):
                yield {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}

    def text(self, body, say):
        return written(say, self.schema(body))

    def finish(self, say):
        return "tool_calls" if say.calls and say.ending == "stop" else self.endings[say.ending]

    def whole(self, body, say):
        calls = self.tool_calls(body, say)
        message = {"content": self.text(body, say) or None, **self.reasoning(body, say)}
        return completion(message | ({"tool_calls": calls} if calls else {}), self.finish(say))

    def events(self, body, say):
        yield chunk({"role": "assistant", "content": ""})
        yield from map(chunk, self.reasoning_deltas(body, say))
        yield from (chunk({"content": piece}) for piece in pieces(self.text(body, say)))
        yield from map(chunk, self.call_deltas(self.tool_calls(body, say)))
        if say.ending != "cut":
            yield chunk({}, self.finish(say))
            yield chunk({}) | {"choices": [], "usage": USAGE}


class OpenAI(Compatible):
    model = "openai/gpt-5-mini"

    def check(self, body):
        super().check(body)
        for tool in body.get("tools", []):
            require("properties" in tool["function"]["parameters"], "object schema missing properties")
        if schema := self.schema(body):
            require(not re.search('"(default|oneOf|allOf|uniqueItems)":', json.dumps(schema)), "invalid schema keyword")
            for rule in objects_in(schema):
                require(rule.get("additionalProperties") is False, "invalid schema: an object must be closed")
                require(set(rule["required"]) == set(rule["properties"]), "invalid schema: every key must be required")

    def schema(self, body):
        """Only a strict schema is enforced."""
        return body.get("response_format", {}).get("json_schema", {}).get("strict") and super().schema(body)


class DeepSeek(Compatible):
    model = "deepseek/deepseek-flash"
    json_schema = False
    endings = Compatible.endings | {"broken": "insufficient_system_resource"}
    extra_keys = {"reasoning_content"}

    def check(self, body):
        super().check(body)
        require(not self.schema(body), "This response_format type is unavailable now")
        for message in assistants(body["messages"]) if body.get("tools") else []:
            require(message.get("reasoning_content"), "The reasoning_content must be passed back to the API.")

    def reasoning(self, body, say):
        return {"reasoning_content": say.thought}


class OpenRouter(Compatible):
    """In front of Claude, whose signatures it passes on in `reasoning_details`."""

    model = "openrouter/anthropic/claude-sonnet-4.5"
    extra_keys = {"reasoning_content", "reasoning_details"}

    def check(self, body):
        super().check(body)
        for number, message in enumerate(body["messages"]):
            for block in message.get("reasoning_details", []):
                expected = sign(block.get("text"), body["messages"][:number])
                require(block.get("signature") == expected, "Invalid `signature` in `thinking` block")
        for message in assistants(this_turn(body)):
            require(message.get("reasoning_details"), "Expected `thinking`, but found `tool_use`")

    def reasoning(self, body, say):
        block = {"type": "reasoning.text", "format": "anthropic-claude-v1", "index": 0}
        signed = block | {"text": say.thought, "signature": sign(say.thought, body["messages"])}
        return {"reasoning": say.thought, "reasoning_details": [signed]}

    def reasoning_deltas(self, body, say):
        [block] = self.reasoning(body, say)["reasoning_details"]
        for piece in pieces(block.pop("text")):
            yield {"reasoning": piece, "reasoning_details": [block | {"text": piece, "signature": ""}]}
        yield {"reasoning_details": [block]}


class GeminiCompatible(Compatible):
    model = "openai/gemini-3-flash-preview"
    endings = Compatible.endings | {"broken": "function_call_filter: MALFORMED_FUNCTION_CALL"}

    def check(self, body):
        super().check(body)
        require(not (body.get("tools") and body.get("response_format")), "Function calling with JSON is unsupported")
        for message in assistants(this_turn(body)):
            first = message["tool_calls"][0]
            require(first.get("extra_content") == self.signature(), "Function call is missing a thought_signature")

    def signature(self):
        return {"google": {"thought_signature": sign("gemini")}}

    def error(self, fail):
        return [super().error(fail)]

    def tool_calls(self, body, say):
        """The ids are empty, and only the first call is signed."""
        calls = [call | {"id": ""} for call in super().tool_calls(body, say)]
        return [call | {"extra_content": self.signature()} for call in calls[:1]] + calls[1:]

    def call_deltas(self, calls):
        """Each call comes whole, and with no index."""
        return [{"tool_calls": [call]} for call in calls]

    def finish(self, say):
        return self.endings[say.ending]


class VLLM(Compatible):
    """With a reasoning parser, and a chat template that wants the roles to alternate."""

    model = "hosted_vllm/Qwen/Qwen3-32B"
    endings = Compatible.endings | {"broken": "abort"}
    extra_keys = {"reasoning_content", "reasoning"}

    def check(self, body):
        super().check(body)
        roles = [message["role"] for message in body["messages"]]
        require(all(a != b or a == "tool" for a, b in pairwise(roles)), "roles must alternate")

    def reasoning(self, body, say):
        return {"reasoning": say.thought}

    def tool_calls(self, body, say):
        """A response format constrains every token, so no tool call can be written."""
        return [] if body.get("response_format") else super().tool_calls(body, say)


class VLLMWithoutParser(VLLM):
    """The thought stays in the text, and its opening tag was the end of the prompt."""

    model = "hosted_vllm/deepseek-ai/DeepSeek-R1"

    def reasoning(self, body, say):
        return {}

    def text(self, body, say):
        thought = "" if body.get("response_format") else f"{say.thought}\n</think>\n\n"
        return thought + super().text(body, say)
