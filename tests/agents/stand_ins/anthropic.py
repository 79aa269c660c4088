"""Anthropic's Messages API, with extended thinking."""

import json
import re

from tests.agents.stand_ins.base import StandIn, objects_in, pieces, require, sign, written

ENDINGS = {"stop": "end_turn", "length": "max_tokens", "filtered": "refusal"}
KEYS = {"thinking": {"type", "thinking", "signature"}, "redacted_thinking": {"type", "data"}}


def blocks(message, kind):
    return [block for block in message["content"] if block["type"] == kind]


class Anthropic(StandIn):
    model = "anthropic/claude-sonnet-4-5"
    params = {"thinking": {"type": "enabled", "budget_tokens": 1024}}

    def check(self, body):
        messages, seen = body["messages"], set()
        require(body.get("thinking"), "thinking was turned off on the way")
        for number, message in enumerate(messages):
            require(message["content"], "a message must not be empty")
            require(all(block["text"].strip() for block in blocks(message, "text")), "text must not be blank")
            for block in message["content"]:
                require(block.keys() == KEYS.get(block["type"], block.keys()), "Extra inputs are not permitted")
            for block in blocks(message, "thinking"):
                valid = block["signature"] == self.signature(body, block["thinking"], messages[:number])
                require(valid, "Invalid `signature` in `thinking` block")
            ids = [block["id"] for block in blocks(message, "tool_use")]
            require(len({*ids, *seen}) == len(ids) + len(seen), "`tool_use` ids must be unique")
            require(all(re.fullmatch(r"[\w-]+", id) for id in ids), "an id must match the pattern")
            seen.update(ids)
            if ids:
                require(body.get("tools"), "tool_use blocks need tools")
                answered = [block["tool_use_id"] for block in blocks(messages[number + 1], "tool_result")]
                require(answered == ids, "`tool_use` ids were found without `tool_result` blocks")
        if blocks(messages[-1], "tool_result"):
            kinds = [block["type"] for block in messages[-2]["content"]]
            require(kinds[:2] == ["thinking", "redacted_thinking"], "Expected `thinking`, but found `tool_use`")
        for rule in objects_in(self.schema(body)):
            require(rule.get("additionalProperties") is False, "schema: additionalProperties must be false")

    def signature(self, body, thought, earlier):
        """It binds the thought to all that came before it."""
        return sign(thought, body.get("system"), body.get("tools"), earlier)

    def schema(self, body):
        return (body.get("output_format") or body.get("output_config", {}).get("format") or {}).get("schema")

    def error(self, fail):
        return {"type": "error", "error": {"type": "api_error", "message": fail.message, **fail.details}}

    def whole(self, body, say):
        signature = self.signature(body, say.thought, body["messages"])
        content = [{"type": "thinking", "thinking": say.thought, "signature": signature}]
        content.append({"type": "redacted_thinking", "data": "c2VjcmV0"})
        if text := written(say, self.schema(body)):
            content.append({"type": "text", "text": text})
        for number, (name, arguments) in enumerate(say.calls):
            id = "toolu_0" if say.same_ids else f"toolu_{len(self.requests)}_{number}"
            content.append({"type": "tool_use", "id": id, "name": name, "input": arguments})
        ending = "tool_use" if say.calls and say.ending == "stop" else ENDINGS.get(say.ending)
        usage = {"input_tokens": 20, "output_tokens": 10}
        head = {"id": "msg_1", "type": "message", "role": "assistant", "model": body["model"]}
        return head | {"content": content, "stop_reason": ending, "stop_sequence": None, "usage": usage}

    def events(self, body, say):
        message = self.whole(body, say)
        start = {"content": [], "stop_reason": None, "usage": {"input_tokens": 20, "output_tokens": 1}}
        yield {"type": "message_start", "message": message | start}
        yield {"type": "ping"}
        for index, block in enumerate(message["content"]):
            empty, deltas = {}, []
            if block["type"] == "thinking":
                empty = {"thinking": "", "signature": ""}
                deltas = [{"type": "thinking_delta", "thinking": piece} for piece in pieces(block["thinking"])]
                deltas.append({"type": "signature_delta", "signature": block["signature"]})
            elif block["type"] == "text":
                empty, deltas = {"text": ""}, [{"type": "text_delta", "text": p} for p in pieces(block["text"])]
            elif block["type"] == "tool_use":
                parts = ["", *pieces(json.dumps(block["input"]) if block["input"] else "")]
                empty, deltas = {"input": {}}, [{"type": "input_json_delta", "partial_json": part} for part in parts]
            yield {"type": "content_block_start", "index": index, "content_block": block | empty}
            yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
            yield {"type": "content_block_stop", "index": index}
        if say.ending == "broken":
            yield {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
        elif say.ending != "cut":
            ending = {"stop_reason": message["stop_reason"], "stop_sequence": None}
            yield {"type": "message_delta", "delta": ending, "usage": {"output_tokens": 10}}
            yield {"type": "message_stop"}
