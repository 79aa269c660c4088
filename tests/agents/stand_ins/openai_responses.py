"""OpenAI's Responses API, which LiteLLM chooses by itself for some models."""

import json

from tests.agents.stand_ins.base import StandIn, pieces, require, sign, written

INCOMPLETE = {"length": "max_output_tokens", "filtered": "content_filter"}


class OpenAIResponses(StandIn):
    model = "openai/responses/gpt-5-mini"

    def check(self, body):
        items = body["input"]
        calls = [item["call_id"] for item in items if item.get("type") == "function_call"]
        results = [item["call_id"] for item in items if item.get("type") == "function_call_output"]
        require(calls == results and len(set(calls)) == len(calls), "No tool output found for function call")
        for item in items:
            if item.get("type") == "reasoning":
                require(item["encrypted_content"] == sign(item["id"]), "The encrypted content could not be verified")
        if items[-1].get("type") == "function_call_output":
            require(any(item.get("type") == "reasoning" for item in items), "A required 'reasoning' item is missing")

    def whole(self, body, say):
        number, held = len(self.requests), body.get("text", {}).get("format", {})
        summary = [{"type": "summary_text", "text": say.thought}]
        output = [{"type": "reasoning", "id": f"rs_{number}", "summary": summary}]
        output[0]["encrypted_content"] = sign(f"rs_{number}")
        if text := written(say, held.get("strict") and held["schema"]):
            content = [{"type": "output_text", "text": text, "annotations": []}]
            output.append({"type": "message", "id": "msg_1", "role": "assistant", "content": content})
        for index, (name, arguments) in enumerate(say.calls):
            ids = {"id": f"fc_{index}", "call_id": "call_0" if say.same_ids else f"call_{number}_{index}"}
            output.append({"type": "function_call", "name": name, "arguments": json.dumps(arguments), **ids})
        ending = {"status": "completed"}
        if say.ending in INCOMPLETE:
            ending = {"status": "incomplete", "incomplete_details": {"reason": INCOMPLETE[say.ending]}}
        elif say.ending == "broken":
            ending = {"status": "failed", "error": {"code": "server_error", "message": "It failed."}}
        usage = {"input_tokens": 20, "output_tokens": 10, "total_tokens": 30}
        head = {"id": "resp_1", "object": "response", "created_at": 1, "model": body["model"], "usage": usage}
        return head | ending | {"output": [item | {"status": "completed"} for item in output]}

    def events(self, body, say):
        response = self.whole(body, say)
        start = {"status": "in_progress", "output": [], "error": None, "incomplete_details": None, "usage": None}
        yield {"type": "response.created", "response": response | start}
        for index, item in enumerate(response["output"]):
            place = {"output_index": index, "item_id": item["id"]}
            empty = {"message": {"content": []}, "function_call": {"arguments": ""}}.get(item["type"], {})
            yield {"type": "response.output_item.added", "output_index": index, "item": item | empty}
            for piece in pieces(item["content"][0]["text"] if "content" in item else ""):
                yield {"type": "response.output_text.delta", "delta": piece, "content_index": 0, **place}
            for piece in pieces(item.get("arguments", "")):
                yield {"type": "response.function_call_arguments.delta", "delta": piece, **place}
            yield {"type": "response.output_item.done", "output_index": index, "item": item}
        if say.ending != "cut":
            yield {"type": f"response.{response['status']}", "response": response}
