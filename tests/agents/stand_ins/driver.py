"""Runs the real runtime, in this process, against a stand-in."""

from dataclasses import dataclass, field

import pytest

from loopplan.agents import prompts
from loopplan.agents.envelope import envelope_schema, read_envelope
from loopplan.agents.model_access import import_litellm
from loopplan.agents.providers import Provider
from loopplan.agents.runtime import AgentRuntime, Delta, Run, Tool
from loopplan.agents.settings import ModelEntry
from loopplan.base import clock, jsontext
from loopplan.model.agents import Budget
from loopplan.model.dialogues import Turn
from loopplan.services.admin.runtime_metrics import Unmetered
from loopplan.services.dialogue import turns


@dataclass
class Driver:
    server: object
    provider: Provider
    streamed: bool = False
    turns: list = field(default_factory=list)
    looked_up: list = field(default_factory=list)
    deltas: list = field(default_factory=list)
    endings: list = field(default_factory=list)

    @property
    def tools(self):
        async def look_up(arguments):
            self.looked_up.append(arguments.get("order"))
            return f"status of {arguments.get('order')}"

        parameters = {"type": "object", "properties": {"order": {"type": "string"}}}
        return [Tool("look_up", "Finds an order.", parameters, look_up)]

    async def run(self, run, *script):
        def listen(event):
            if isinstance(event, Delta):
                self.deltas.append(event.delta)

        self.server.script[:], self.deltas[:] = script, []
        runtime = AgentRuntime(self.provider, lambda _run, ending, _seconds: self.endings.append(ending), Unmetered())
        await runtime.run_stream(run, listen if self.streamed else None)
        return run

    async def say(self, text, *script, tools=True, history_tokens=8000, system="You help customers.", **budget):
        """One turn of a dialogue, whose transcript is kept as JSON, as the store keeps it."""
        messages, _ = turns.recent(self.turns, text, history_tokens)
        run = Run([prompts.system(system), *messages], Budget(**budget), self.tools if tools else [])
        await self.run(run, *script)
        self.add_turn(text, run.text, jsontext.loads(jsontext.dumps(run.transcript)))
        return run

    def add_turn(self, text, response, transcript=()):
        facts = {"at": clock.now(), "stop_reason": "completed", "tokens": 0}
        self.turns.append(Turn(text=text, response=response, transcript=list(transcript), **facts))

    async def envelope(self, data_schema, *script, tools=False, resumable=False):
        schema = envelope_schema(data_schema)
        messages = [prompts.system(prompts.answer_in_json(schema)), prompts.user("Order B-2002")]
        run = Run(messages, Budget(), self.tools if tools else [], schema, resumable=resumable)
        run.read = lambda text: read_envelope(text, data_schema)
        return (await self.run(run, *script)).output


@pytest.fixture
async def drive():
    """Starts a stand-in of the given class, and gives a Driver whose model is served by it."""
    servers = []

    async def make(kind, streamed=False, **settings):
        servers.append(server := await kind().start())
        defaults = {"model": kind.model, "params": kind.params, "json_schema": kind.json_schema, "api_key": "sk-test"}
        entry = ModelEntry(api_base=f"http://127.0.0.1:{server.port}", **defaults | settings)
        return Driver(server, Provider(import_litellm([entry]), "tested", entry), streamed)

    yield make
    litellm = import_litellm([])
    await litellm.close_litellm_async_clients()
    from litellm.litellm_core_utils.logging_worker import GLOBAL_LOGGING_WORKER

    # Each test has an event loop of its own, and LiteLLM's background task would outlive it.
    await GLOBAL_LOGGING_WORKER.flush()
    await GLOBAL_LOGGING_WORKER.stop()
    for server in servers:
        await server.stop()
