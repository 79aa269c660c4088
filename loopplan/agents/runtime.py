"""The AgentRuntime: the one loop of model calls and tools that serves dialogue, wakes and plan nodes."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from loopplan import jsontext, schemas
from loopplan.agents.calls import Call, ChatModel, Message, Reply, ToolCall
from loopplan.agents.envelope import BadOutput
from loopplan.agents.profiles import Budget
from loopplan.errors import Refused
from loopplan.shapes import JsonObject, Model

log = logging.getLogger(__name__)

StopReason = Literal["completed", "max_steps", "max_tokens", "deadline"]
LONGEST_TOOL_RESULT = 32_000


@dataclass(frozen=True, slots=True)
class Tool:
    name: str
    description: str
    parameters: JsonObject
    call: Callable[[JsonObject], Awaitable[Any]]
    """Raises ValueError or Refused to tell the model what went wrong."""
    check: Callable[[JsonObject], str | None] | None = None
    """Finds the problems in arguments, where `parameters` alone would not do."""
    alias: str | None = None
    """What the model calls it, where providers would refuse its name."""

    @property
    def offered_as(self) -> str:
        return self.alias or self.name

    def offer(self) -> JsonObject:
        function = {"name": self.offered_as, "description": self.description, "parameters": self.parameters}
        return {"type": "function", "function": function}


class Delta(Model):
    delta: str


class ToolUse(Model):
    name: str
    ok: bool
    duration_ms: int


Listener = Callable[[Delta | ToolUse], None]


@dataclass(slots=True)
class Run:
    """What to do and, as it goes, what has come of it. The latter also holds after an error or a cancellation."""

    messages: Sequence[Message]
    budget: Budget
    tools: Sequence[Tool] = ()
    schema: JsonObject | None = None
    """Makes it a structured run."""
    read: Callable[[str], JsonObject] | None = None
    """Makes the output from the final answer, or raises BadOutput. With this, anything short of an output fails."""

    text: str = field(default="", init=False)
    """All that the model said, in every step."""
    transcript: list[Message] = field(default_factory=list, init=False)
    """The messages that this run has added to the conversation, in the form in which the provider wants them back."""
    output: JsonObject | None = field(default=None, init=False)
    tokens: int = field(default=0, init=False)
    stop_reason: StopReason | None = field(default=None, init=False)


Ending = Literal["success", "failure", "cancelled"]
Recorder = Callable[[Run, Ending, float], None]


class AgentRuntime:
    """Holds nothing from one run to the next. To cancel a run, cancel its task."""

    def __init__(self, model: ChatModel, record: Recorder) -> None:
        self._model = model
        self._record = record

    async def run(self, run: Run) -> None:
        await self.run_stream(run, None)

    async def run_stream(self, run: Run, listener: Listener | None) -> None:
        started = time.monotonic()
        ending: Ending = "failure"
        try:
            try:
                async with asyncio.timeout(run.budget.deadline_ms / 1000):
                    run.stop_reason, answer = await self._loop(run, listener)
            except TimeoutError:
                run.stop_reason, answer = "deadline", ""
            if run.read:
                run.output = _output(run, run.read, answer)
            ending = "success"
        except asyncio.CancelledError:
            ending = "cancelled"
            raise
        finally:
            self._record(run, ending, time.monotonic() - started)

    async def _loop(self, run: Run, listener: Listener | None) -> tuple[StopReason, str]:
        messages = list(run.messages)
        tools = {tool.offered_as: tool for tool in run.tools}
        offers = [tool.offer() for tool in run.tools]
        for step in range(run.budget.max_steps):
            if run.tokens >= run.budget.max_tokens:
                return "max_tokens", ""
            reply = await self._ask(run, Call(messages, offers, run.schema), listener)
            if reply.truncated:
                return "max_tokens", ""
            if not reply.tool_calls:
                return "completed", reply.text
            for number, call in enumerate(reply.tool_calls):
                call.id = call.id or f"call_{step}_{number}"
            messages += [reply.as_message(), *[await _use(tools, call, listener) for call in reply.tool_calls]]
        return "max_steps", ""

    async def _ask(self, run: Run, call: Call, listener: Listener | None) -> Reply:
        reply = Reply()
        gap = "\n\n" if run.text else ""

        def say(text: str) -> None:
            nonlocal gap
            piece, gap = gap + text, ""
            run.text += piece
            if listener:
                listener(Delta(delta=piece))

        try:
            await self._model.answer(call, reply, say if listener else None)
        finally:
            run.tokens += reply.tokens(call)
        if reply.text and not listener:
            say(reply.text)
        return reply


def _output(run: Run, read: Callable[[str], JsonObject], answer: str) -> JsonObject:
    if run.stop_reason != "completed":
        message = f"the run stopped at {run.stop_reason}, before the model had given a whole answer"
        raise Refused(502, f"agent.{run.stop_reason}", message)
    try:
        return read(answer)
    except BadOutput as error:
        raise Refused(502, "agent.output_invalid", str(error)) from None


async def _use(tools: Mapping[str, Tool], call: ToolCall, listener: Listener | None) -> Message:
    """Run one tool. Whatever goes wrong is its result, so that the model can put it right."""
    started, ok = time.monotonic(), False
    try:
        result, ok = await _call(tools, call), True
    except (ValueError, Refused) as error:
        result = {"error": str(error)}
    except Exception as error:
        log.warning("the tool %s raised %s", tools[call.name].name, type(error).__name__)
        result = {"error": "the tool failed"}
    if listener:
        name = tools[call.name].name if call.name in tools else call.name
        listener(ToolUse(name=name, ok=ok, duration_ms=round((time.monotonic() - started) * 1000)))
    content = jsontext.dumps(result)
    if len(content) > LONGEST_TOOL_RESULT:
        content = f"{content[:LONGEST_TOOL_RESULT]}… (cut off; the whole result has {len(content):,} characters)"
    return {"role": "tool", "tool_call_id": call.id, "content": content}


async def _call(tools: Mapping[str, Tool], call: ToolCall) -> Any:
    if (tool := tools.get(call.name)) is None:
        raise ValueError(f'there is no tool "{call.name}"; there are: {", ".join(tools) or "none"}')
    try:
        arguments = jsontext.parse(call.arguments.strip() or "{}")
    except ValueError as error:
        raise ValueError(f"the arguments are not JSON: {error}") from None
    if not isinstance(arguments, dict):
        raise ValueError("the arguments must be a JSON object")
    if broken := tool.check(arguments) if tool.check else schemas.problems(tool.parameters, arguments):
        raise ValueError(f"the arguments are invalid: {broken}")
    return await tool.call(arguments)
