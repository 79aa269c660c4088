"""The AgentRuntime: the one loop of model calls and tools that serves dialogue, wakes and plan nodes."""

import asyncio
import logging
import secrets
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from loopplan import schemas
from loopplan.agents.calls import CallMeter, ChatModel, Message, ModelCall, Reply, ToolCall, UnbilledError
from loopplan.agents.envelope import BadOutput, NoObject
from loopplan.base import jsontext, limits, tracing
from loopplan.base.errors import ApiError
from loopplan.base.retries import DIALOGUE_RETRY
from loopplan.base.shapes import JsonObject, Model
from loopplan.model.agents import Budget, StopReason

log = logging.getLogger(__name__)

LONGEST_TOOL_RESULT = 32_000
_LONGEST_SILENCE_SECONDS = 20
_ASK_FOR_JSON = "Now give that answer as the one json object that the instructions describe."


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
    external: bool = False
    """It runs outside loopplan, so a call may have effects that cannot be taken back."""

    @property
    def offered_as(self) -> str:
        return self.alias or self.name

    def offer(self) -> JsonObject:
        # OpenAI refuses an object schema that has no `properties`, as an MCP tool without arguments often does.
        parameters = {"type": "object", "properties": {}} | self.parameters
        function = {"name": self.offered_as, "description": self.description, "parameters": parameters}
        return {"type": "function", "function": function}


class Delta(Model):
    delta: str


class ToolUse(Model):
    name: str
    ok: bool
    duration_ms: int


Listener = Callable[[Delta | ToolUse], None]


class OpenReply(Model):
    """A reply whose tool calls are being made. It enters the transcript only with all of their results."""

    message: Message
    calls: list[ToolCall]
    had_tools: bool
    results: list[Message] = []


class RunSuspended(Exception):
    """A run's `Supervisor` has stopped it between two calls. The run has not ended."""


class Supervisor(Protocol):
    """Is told of each call, so that it can store the run, and may raise RunSuspended."""

    async def before_model_call(self) -> None: ...

    async def after_model_call(self) -> None:
        """Unless the reply is the run's last."""

    async def before_tool_call(self) -> ToolCall | str:
        """For the open reply's next call: the call to make, or else what to tell the model."""

    async def after_tool_call(self, error: str | None) -> None: ...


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
    resumable: bool = False
    """After an unbilled failure, the runtime raises Unbilled at once, and the caller goes on with the run later."""
    supervisor: Supervisor | None = None

    text: str = field(default="", init=False)
    """All that the model said, in every step."""
    transcript: list[Message] = field(default_factory=list, init=False)
    """The messages that this run has added to the conversation, in the form in which the provider wants them back."""
    open_reply: OpenReply | None = field(default=None, init=False)
    steps_before: int = field(default=0, init=False)
    """How many of its replies an earlier budget has paid for."""
    output: JsonObject | None = field(default=None, init=False)
    tokens: int = field(default=0, init=False)
    seconds: float = field(default=0, init=False)
    """How much of the deadline had been used when the latest call began or ended."""
    stop_reason: StopReason | None = field(default=None, init=False)

    def replies(self) -> int:
        return sum(message["role"] == "assistant" for message in self.transcript) + bool(self.open_reply)

    def callable_tools(self) -> dict[str, Tool]:
        """Those that the open reply may call, by the names that the model knows."""
        return {tool.offered_as: tool for tool in self.tools if self.open_reply and self.open_reply.had_tools}


Ending = Literal["success", "failure", "cancelled"]
Recorder = Callable[[Run, Ending, float], None]


class AgentRuntime:
    """Holds nothing from one run to the next. To cancel a run, cancel its task."""

    def __init__(self, model: ChatModel, record: Recorder, meter: CallMeter) -> None:
        self._model = model
        self._meter = meter
        self._record = record

    async def run(self, run: Run) -> None:
        await self.run_stream(run, None)

    async def run_stream(self, run: Run, listener: Listener | None) -> None:
        loop = _Loop(self._model, self._meter, run, listener)
        ending: Ending | None = "failure"
        try:
            await loop.run()
            ending = "success"
        except UnbilledError:
            ending = None if run.resumable else "failure"
            raise
        except RunSuspended:
            ending = None
            raise
        except asyncio.CancelledError:
            ending = "cancelled"
            raise
        finally:
            if ending:
                self._record(run, ending, loop.elapsed())
            if ending != "cancelled":
                await self._meter.finish()
        # A dialogue stores the transcript with its turn, and can do with the turn's text alone.
        if jsontext.size(run.transcript) > limits.VALUE_BYTES:
            run.transcript = []


class _Loop:
    """The model calls and tool calls of one run. It goes on from whatever the run's transcript already holds."""

    def __init__(self, model: ChatModel, meter: CallMeter, run: Run, listener: Listener | None) -> None:
        self._model, self._meter, self._run, self._listener = model, meter, run, listener
        self._started = time.monotonic() - run.seconds
        self._deadline = run.budget.deadline_ms / 1000
        self._awaited: Reply | None = None

    def elapsed(self) -> float:
        return time.monotonic() - self._started

    async def run(self) -> None:
        run = self._run
        try:
            async with asyncio.timeout(self._deadline - run.seconds):
                run.stop_reason, answer = await self._steps()
        except TimeoutError:
            if self._provider_hangs():
                message = f"the model's provider did not answer within the deadline of {self._deadline:g} s"
                raise ApiError(504, "model.timeout", message) from None
            run.stop_reason, answer = "deadline", ""
        if run.read:
            run.output = _output(run, run.read, answer)

    def _provider_hangs(self) -> bool:
        """A model that was still writing at the deadline, or was called just before it, has only run out of time."""
        if (reply := self._awaited) is None:
            return False
        if reply.last_heard is None and not self._run.transcript:
            return True
        silence = time.monotonic() - (reply.last_heard or self._started + self._run.seconds)
        return silence >= min(self._deadline / 2, _LONGEST_SILENCE_SECONDS)

    async def _steps(self) -> tuple[StopReason, str]:
        run = self._run
        offers = [tool.offer() for tool in run.tools]
        await self._use_tools()
        for step in range(run.replies() - run.steps_before, run.budget.max_steps):
            if run.tokens >= run.budget.max_tokens or jsontext.size(run.transcript) > limits.RUN_BYTES:
                return "max_tokens", ""
            messages = [*run.messages, *run.transcript]
            # Given tools and a response format together, some providers refuse, and others never call a tool.
            with_tools = bool(offers) and not (run.transcript and run.transcript[-1]["role"] == "user")
            reply = await self._ask(
                ModelCall(messages, offers) if with_tools else ModelCall(messages, schema=run.schema)
            )
            if reply.truncated:
                return "max_tokens", ""
            reply.make_ids_unique(messages)
            if reply.tool_calls:
                run.open_reply = OpenReply(message=reply.as_message(), calls=reply.tool_calls, had_tools=with_tools)
            else:
                run.transcript.append(reply.as_message())
                if not (with_tools and step + 1 < run.budget.max_steps and self._needs_format(reply.text)):
                    return "completed", reply.text
                run.transcript.append({"role": "user", "content": _ASK_FOR_JSON})
            run.seconds = self.elapsed()
            if run.supervisor:
                await run.supervisor.after_model_call()
            await self._use_tools()
        return "max_steps", ""

    async def _use_tools(self) -> None:
        run, tools = self._run, self._run.callable_tools()
        if (reply := run.open_reply) is None:
            return
        for asked in reply.calls[len(reply.results) :]:
            call = await run.supervisor.before_tool_call() if run.supervisor else asked
            result, error = (None, call) if isinstance(call, str) else await _use(tools, call, self._listener)
            reply.results.append(_result_message(asked, result if error is None else {"error": error}))
            run.seconds = self.elapsed()
            if run.supervisor:
                await run.supervisor.after_tool_call(error)
        run.transcript += [reply.message, *reply.results]
        run.open_reply = None

    def _needs_format(self, answer: str) -> bool:
        """Whether the answer has a fault that the response format would have prevented, had it been sent."""
        try:
            if self._run.schema is not None and self._run.read:
                self._run.read(answer)
        except BadOutput as error:
            return isinstance(error, NoObject) or self._model.enforces_schema
        return False

    async def _ask(self, call: ModelCall) -> Reply:
        failures = 0
        while True:
            try:
                return await self._ask_once(call)
            except UnbilledError as error:
                self._awaited, failures = None, failures + 1
                pause = DIALOGUE_RETRY.pause(failures, secrets.token_hex(4), error.asked_seconds)
                # The answer needs some of the time too.
                if self._run.resumable or pause is None or pause >= 0.8 * (self._deadline - self.elapsed()):
                    raise
            await asyncio.sleep(pause)

    async def _ask_once(self, call: ModelCall) -> Reply:
        run, listener, reply = self._run, self._listener, Reply()
        before, gap = run.text, "\n\n" if run.text else ""

        def say(text: str) -> None:
            piece = text if len(run.text) > len(before) else gap + text
            run.text += piece
            if listener:
                listener(Delta(delta=piece))

        await self._meter.admit()
        if run.supervisor:
            await run.supervisor.before_model_call()
        self._awaited, run.seconds = reply, self.elapsed()
        try:
            with self._meter.recording(call, reply, self._deadline - run.seconds):
                await self._model.answer(call, reply, say if listener else None)
        finally:
            run.tokens += reply.tokens(call).total
        self._awaited = None
        run.text = before + gap + reply.text if reply.text else before
        return reply


def _output(run: Run, read: Callable[[str], JsonObject], answer: str) -> JsonObject:
    if run.stop_reason != "completed":
        message = f"the run stopped at {run.stop_reason}, before the model had given a whole answer"
        raise ApiError(502, f"agent.{run.stop_reason}", message)
    try:
        return read(answer)
    except BadOutput as error:
        raise ApiError(502, "agent.output_invalid", str(error)) from None


async def _use(tools: Mapping[str, Tool], call: ToolCall, listener: Listener | None) -> tuple[Any, str | None]:
    """Run one tool, and give its result or its error. The model is told of either, so that it can put things right."""
    started, result, problem = time.monotonic(), None, None
    try:
        with tracing.tool_call(tools[call.name].name if call.name in tools else None):
            tool, arguments = checked_call(tools, call)
            result = await tool.call(arguments)
    except (ValueError, ApiError) as error:
        problem = str(error)
    except Exception as error:
        log.warning("the tool %s raised %s", tools[call.name].name, type(error).__name__)
        problem = "the tool failed"
    if listener:
        name = tools[call.name].name if call.name in tools else call.name
        listener(ToolUse(name=name, ok=problem is None, duration_ms=round((time.monotonic() - started) * 1000)))
    return result, problem


def _result_message(call: ToolCall, result: Any) -> Message:
    content = jsontext.dumps(result)
    if len(content) > LONGEST_TOOL_RESULT:
        content = f"{content[:LONGEST_TOOL_RESULT]}… (cut off; the whole result has {len(content):,} characters)"
    return {"role": "tool", "tool_call_id": call.id, "content": content}


def checked_call(tools: Mapping[str, Tool], call: ToolCall) -> tuple[Tool, JsonObject]:
    """Raises ValueError, with a message for the model."""
    if (tool := tools.get(call.name)) is None:
        raise ValueError(f'there is no tool "{call.name}"; there are: {", ".join(tools) or "none"}')
    arguments = call.parsed_arguments()
    if broken := tool.check(arguments) if tool.check else schemas.problems(tool.parameters, arguments):
        raise ValueError(f"the arguments are invalid: {broken}")
    return tool, arguments
