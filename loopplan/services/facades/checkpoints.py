"""Stores a facade's run as it goes: a mark before each call, and the progress after it.

A run whose only call is one model call writes nothing here, because its first mark and its answer cover that.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from loopplan.agents.calls import ToolCall
from loopplan.agents.runtime import OpenReply, Run, RunSuspended, checked_call
from loopplan.base import jsontext, limits
from loopplan.base.errors import ApiError
from loopplan.base.shapes import JsonObject
from loopplan.infra.outages import persistently
from loopplan.model.tool_calls import ToolCallRecord
from loopplan.services.facades.gates import Gates
from loopplan.store import agent_runs
from loopplan.store.agent_runs import InFlight, Mark, Progress
from loopplan.store.database import Database
from loopplan.store.leases import Claim

_LISTED_ARGUMENT_BYTES = 16 * limits.KIB
_LISTED_ERROR_CHARACTERS = 1000
_STORED_BYTES = 14 * limits.MIB
"""The progress and the list of calls share one document, and MongoDB takes 16 MiB."""
_NOT_REPEATED = "the call was interrupted, and was not repeated; it may or may not have acted"


class Checkpoints:
    """The run's `Supervisor`."""

    def __init__(
        self,
        db: Database,
        claim: Claim,
        mark: Mark,
        run: Run,
        notes: JsonObject,
        gates: Gates | None,
        may_act: Callable[[], Awaitable[bool]],
    ) -> None:
        self._advance = partial(agent_runs.advance, db, claim.tenant, claim.subject, mark.holder)
        self._run, self._notes, self._gates, self._may_act = run, notes, gates, may_act
        self._calls, self._in_flight = list(mark.tool_calls), mark.in_flight
        if mark.progress:
            self._restore(mark.progress)

    def _restore(self, before: Progress) -> None:
        run = self._run
        if not (before.transcript or before.open_reply):
            return
        # The prompt is restored too, because the profile may have changed and signed reasoning depends on it.
        run.messages, run.transcript = before.messages, list(before.transcript)
        run.open_reply = OpenReply.model_validate(before.open_reply) if before.open_reply else None
        self._notes.update(before.notes)
        run.steps_before, run.tokens, run.seconds = before.steps_before, before.tokens, before.seconds

    def progress(self) -> Progress:
        run = self._run
        if not (run.transcript or run.open_reply):
            return Progress()
        return Progress(
            messages=run.messages,
            transcript=run.transcript,
            open_reply=run.open_reply.model_dump() if run.open_reply else None,
            notes=self._notes,
            steps_before=run.steps_before,
            tokens=run.tokens,
            seconds=run.seconds,
        )

    async def before_model_call(self) -> None:
        if self._in_flight != "model":
            await self._store("model")

    async def after_model_call(self) -> None:
        if reply := self._run.open_reply:
            self._calls += map(self._record_of, reply.calls)
        await self._store("", self.progress(), self._calls)

    async def before_tool_call(self) -> ToolCall | str:
        index, call = self._remaining()[0]
        if self._calls[index].outcome == "running":
            self._note(index, outcome="interrupted")
            return _NOT_REPEATED
        if self._gates and (decision := await self._decision(self._gates, index, call)) is not None:
            if isinstance(decision, str):
                return decision
            call = replace(call, arguments=jsontext.dumps(decision))
        try:
            tool, _ = checked_call(self._run.callable_tools(), call)
        except ValueError:
            return call
        # A built-in tool needs no mark, since all that it changes is stored with its result.
        if tool.external:
            if not await persistently(self._may_act):
                raise ApiError(409, "agent.cancelled", "this work has been cancelled, so the tool was not called")
            self._note(index, outcome="running")
            await self._store("tool", None, self._calls)
        return call

    async def _decision(self, gates: Gates, index: int, call: ToolCall) -> JsonObject | str | None:
        """The approved arguments, or the refusal, or None if the call needs no approval."""
        tools = self._run.callable_tools()
        self._calls[index], decision = await gates.decide(index + 1, self._calls[index], call, tools)
        if self._calls[index].outcome != "waiting":
            return decision
        # The reply's later calls are put to people at the same time, and not one after another.
        for later, other in self._remaining()[1:]:
            self._calls[later], _ = await gates.decide(later + 1, self._calls[later], other, tools)
        await self._store("", None, self._calls)
        raise RunSuspended

    async def after_tool_call(self, error: str | None) -> None:
        reply = self._run.open_reply
        assert reply is not None
        index = len(self._calls) - len(reply.calls) + len(reply.results) - 1
        if self._calls[index].outcome in ("pending", "running"):
            outcome = "completed" if error is None else "failed"
            self._note(index, outcome=outcome, error=error and error[:_LISTED_ERROR_CHARACTERS])
        await self._store("", self.progress(), self._calls)

    def _remaining(self) -> list[tuple[int, ToolCall]]:
        """The open reply's calls that have no result yet, each with its place among all of the run's."""
        reply = self._run.open_reply
        assert reply is not None
        return list(enumerate(reply.calls, len(self._calls) - len(reply.calls)))[len(reply.results) :]

    def _record_of(self, call: ToolCall) -> ToolCallRecord:
        tool, arguments = self._run.callable_tools().get(call.name), None
        with suppress(ValueError):
            arguments = call.parsed_arguments()
        return ToolCallRecord(
            tool=tool.name if tool else call.name[: limits.NAME_CHARACTERS],
            arguments=arguments if jsontext.size(arguments) <= _LISTED_ARGUMENT_BYTES else None,
        )

    def _note(self, index: int, **news: Any) -> None:
        self._calls[index] = self._calls[index].model_copy(update=news)

    async def _store(
        self, in_flight: InFlight, progress: Progress | None = None, calls: list[ToolCallRecord] | None = None
    ) -> None:
        if progress and jsontext.size(progress) + sum(map(jsontext.size, self._calls)) > _STORED_BYTES:
            raise ApiError(502, "agent.max_tokens", "the run stopped, because it had grown too large to be stored")
        if not await persistently(partial(self._advance, in_flight, progress, calls)):
            # This worker was taken for dead, and whoever holds the run now decides what becomes of it.
            if self._gates:
                self._gates.to_ask.clear()
            raise RunSuspended
        self._in_flight = in_flight
