"""Gemini's own API."""

import base64

from tests.agents.stand_ins.base import StandIn, pieces, require, written

ENDINGS = {"stop": "STOP", "length": "MAX_TOKENS", "filtered": "SAFETY", "broken": "MALFORMED_FUNCTION_CALL"}
SIGNATURE = base64.b64encode(b"a signature of the thought").decode()
USAGE = {"promptTokenCount": 20, "candidatesTokenCount": 6, "thoughtsTokenCount": 4, "totalTokenCount": 30}


def field(value, name):
    """Gemini takes a field's name in snake case or in camel case."""
    first, *rest = name.split("_")
    return value.get(name, value.get(first + "".join(map(str.title, rest))))


def parts(content, kind):
    return [part for part in content["parts"] if field(part, kind) is not None]


class Gemini(StandIn):
    model = "gemini/gemini-3-flash-preview"

    def check(self, body):
        contents = body["contents"]
        wants_json = field(body.get("generationConfig", {}), "response_mime_type")
        require(not (body.get("tools") and wants_json), "Function calling with a JSON response is unsupported")
        turn_start = max(
            n for n, content in enumerate(contents) if content["role"] == "user" and parts(content, "text")
        )
        for number, content in enumerate(contents):
            require(content["parts"], "contents.parts must not be empty")
            signatures = [part["thoughtSignature"] for part in content["parts"] if "thoughtSignature" in part]
            require(number < turn_start or set(signatures) <= {SIGNATURE}, "Corrupted thought signature")
            if calls := parts(content, "function_call"):
                require(len(parts(contents[number + 1], "function_response")) == len(calls), "a response is missing")
                signed = number < turn_start or "thoughtSignature" in calls[0]
                require(signed, "Function call is missing a thought_signature")

    def response(self, content, say=None):
        candidate = {"content": {"role": "model", "parts": content}, "index": 0}
        if say and say.ending != "cut":
            candidate["finishReason"] = ENDINGS[say.ending]
        return {"candidates": [candidate], "usageMetadata": USAGE, "modelVersion": "gemini-3-flash-preview"}

    def content(self, body, say, split):
        config = body.get("generationConfig", {})
        text = written(say, field(config, "response_json_schema") or field(config, "response_schema"))
        said = [{"text": piece} for piece in split(text) if piece]
        calls = [{"functionCall": {"name": name, "args": arguments}} for name, arguments in say.calls]
        for part in calls[:1] or said[-1:]:
            part["thoughtSignature"] = SIGNATURE
        return [{"text": say.thought, "thought": True}, *said, *calls]

    def whole(self, body, say):
        return self.response(self.content(body, say, lambda text: [text]), say)

    def events(self, body, say):
        *earlier, last = self.content(body, say, pieces)
        return [*(self.response([part]) for part in earlier), self.response([last], say)]
