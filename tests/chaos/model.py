"""The scripted model's part: every answer is one of a kind, so a stored answer tells which call it came from."""

import itertools
import json

from tests.chaos import rollbacks
from tests.chaos.gate import Gate
from tests.support.model_server import Reply, envelope

ASKING = "Please submit"


class Script:
    def __init__(self):
        self._numbers = itertools.count()
        self.gate = Gate()

    def __call__(self, body):
        if rollbacks.is_asking(body):
            return rollbacks.reply_to(body)
        last, answer = body["messages"][-1], f"answer {next(self._numbers)}"
        if "response_format" in body:
            return envelope({"code": answer}, delay=0.1, hold=self.gate.arrive())
        if last["role"] == "user" and last["content"].startswith(ASKING):
            return Reply(calls=[("submit_request", {"product": last["content"]})])
        return Reply(answer, delay=0.1, gap=0.02)


def prompts(server):
    """The load never asks the same thing twice, so a prompt that repeats is a call that was repeated."""
    return [json.dumps(body["messages"][-3:]) for body in server.requests]
