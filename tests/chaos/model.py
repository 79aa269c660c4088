"""The scripted model's part: every answer is one of a kind, so a stored answer tells which call it came from."""

import itertools
import json
import threading
from contextlib import contextmanager

from tests.support.model_server import Reply, envelope

ASKING = "Please submit"


class Script:
    def __init__(self):
        self._numbers = itertools.count()
        self._flowing = threading.Event()
        self._flowing.set()
        self.caught = threading.Event()
        """A worker's call is being held."""

    def __call__(self, body):
        last, answer = body["messages"][-1], f"answer {next(self._numbers)}"
        if "response_format" in body:
            if not self._flowing.is_set():
                self.caught.set()
            return envelope({"code": answer}, delay=0.1, hold=self._flowing)
        if last["role"] == "user" and last["content"].startswith(ASKING):
            return Reply(calls=[("submit_request", {"product": last["content"]})])
        return Reply(answer, delay=0.1, gap=0.02)

    @contextmanager
    def holding(self):
        """Keep the workers' structured calls open, so that a fault can land in the middle of one."""
        self.caught.clear()
        self._flowing.clear()
        try:
            yield
        finally:
            self._flowing.set()


def prompts(server):
    """The load never asks the same thing twice, so a prompt that repeats is a call that was repeated."""
    return [json.dumps(body["messages"][-3:]) for body in server.requests]
