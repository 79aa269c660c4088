"""Drives the real kernel with a virtual clock and a script for the world's answers."""

import heapq
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime

from loopplan.base.errors import ApiError
from loopplan.base.shapes import Actor, Failure, JsonObject
from loopplan.cli.offline.cases import PlanTestCase, Scripted
from loopplan.language.fields import Nonconforming, conform_fields
from loopplan.language.steps.registry import EFFECT_TYPES
from loopplan.language.times import parse_duration, parse_timestamp
from loopplan.model.agents import Agent
from loopplan.model.directory import Listed, Member, Scope
from loopplan.model.jobs import JobResult, job_key
from loopplan.model.messages import CallbackSignal, Commit, DecideSignal, Lookup, Receipt, RunFacts, StepOpened
from loopplan.model.verdict import hash_token
from loopplan.services.runs.lookups import Directory, names_in
from workflows.kernel.kernel import Kernel
from workflows.kernel.machine import Program
from workflows.kernel.state import Step

_TOKEN = "offline"
_MOST_EVENTS = 2_000_000
_GIVEN_ANYWAY = {name: node.offline_output for name, node in EFFECT_TYPES.items()}


class BadScript(Exception):
    """The case asks for something that the real system would refuse."""


@dataclass
class Seen:
    """What became of a step."""

    at: datetime
    status: str = "waiting"
    port: str | None = None
    input: JsonObject | None = None
    text: str | None = None


class Simulation:
    def __init__(
        self,
        program: Program,
        case: PlanTestCase,
        directory: Directory | None = None,
        on_commit: Callable[[Commit], None] = lambda _: None,
    ) -> None:
        self.steps: dict[str, Seen] = {}
        self.ports: set[tuple[str, str]] = set()
        self.began = self.now = parse_timestamp(case.started_at)
        self._case, self._directory, self._on_commit = case, directory, on_commit
        self._answers: list[tuple[datetime, int, str, Scripted]] = []
        self._events = 0
        starter = Actor(type="member", id=case.started_by)
        facts = RunFacts(id="offline", tenant="offline", plan="offline", version=1, key=case.key, started_by=starter)
        try:
            plan_input = conform_fields(program.plan.input, case.input)
        except Nonconforming as error:
            raise BadScript(f"the input would be refused: {error}") from None
        self.kernel = Kernel(program, facts, plan_input, watcher=self)

    def run(self) -> None:
        """Until the run ends, or waits for something that the script never gives."""
        while True:
            self.kernel.advance()
            if self.kernel.has_commit:
                self._commit(self.kernel.take_commit())
            elif not self._next_input():
                return

    def entered(self, step: Step) -> None:
        self.steps.setdefault(step.id, Seen(self.now)).input = step.input

    def left(self, step: Step, port: str) -> None:
        self.ports.add((step.node, port))

    def _commit(self, commit: Commit) -> None:
        self._on_commit(commit)
        self._events += len(commit.events)
        if self._events > _MOST_EVENTS:
            raise BadScript(f"the run is still going after {_MOST_EVENTS:,} events")
        for event in commit.events:
            if event.step_id and event.type in ("step.completed", "step.fenced"):
                seen = self.steps.setdefault(event.step_id, Seen(self.now))
                seen.status, seen.port, seen.at = event.type.removeprefix("step."), event.port, self.now
        lookups = {opened.step_id: lookup for opened in commit.opened if (lookup := self._open(opened))}
        self.kernel.committed(Receipt(at=self.now, lookups=lookups))

    def _open(self, opened: StepOpened) -> Lookup | None:
        request, steps = opened.request, self._case.steps
        self.steps[opened.step_id].text = getattr(request, "text", None) or getattr(request, "prompt", None)
        found = (self._directory or _everyone(names_in(request))).look_up("offline", opened)
        if found and found.error:
            return found
        if script := steps.get(opened.step_id) or steps.get(opened.node_id):
            if script.error and request.kind in ("approval", "message", "timer"):
                return Lookup(error=Failure(**dict(script.error)))
            if request.kind in ("message", "timer") or (request.kind == "approval") != bool(script.decision):
                given = "a decision" if script.decision else "an output"
                raise BadScript(f'"{opened.step_id}" does not take {given}')
            due = self.now + parse_duration(script.after)
            heapq.heappush(self._answers, (due, len(self.steps), opened.step_id, script))
        if request.kind == "message" or not found:
            return None
        return Lookup(actor=found.actor, token_hashes=[hash_token(_TOKEN)], work=None if found.actor else found.work)

    def _next_input(self) -> bool:
        kernel, answers = self.kernel, self._answers
        while answers and answers[0][2] not in kernel.state.waiting:
            heapq.heappop(answers)
        timer = kernel.next_timer()
        # On a tie the timer wins, as it does in a real run: running out of time never means approval.
        if timer and not (answers and answers[0][0] < timer[0]):
            self.now = timer[0]
            kernel.fire_timer()
        elif answers:
            self.now, _, step_id, script = heapq.heappop(answers)
            self._answer(step_id, script)
        else:
            return False
        return True

    def _answer(self, step_id: str, script: Scripted) -> None:
        kernel = self.kernel
        waiting = kernel.state.waiting[step_id]
        if waiting.work:
            error = Failure(**dict(script.error)) if script.error else None
            result = JobResult(output=_GIVEN_ANYWAY.get(waiting.kind, {}) | (script.output or {}), error=error)
            kernel.job_done(kernel.state.jobs[job_key(step_id, waiting.work)], result, self.now)
        elif script.decision:
            kernel.answer(DecideSignal(step_id=step_id, token=_TOKEN, decision=script.decision, comment=script.comment))
        else:
            try:
                kernel.answer(CallbackSignal(step_id=step_id, token=_TOKEN, output=script.output, error=script.error))
            except ApiError as refusal:
                raise BadScript(f'the output for "{step_id}" would be refused: {refusal.message}') from None


def _everyone(names: list[str]) -> Directory:
    """A directory in which each name is a member, an agent, and a scope that holds them all."""
    everyone: list[Listed] = []
    for name in dict.fromkeys(filter(None, names)):
        everyone.append(Member.model_construct(id=name))
        everyone.append(Agent.model_construct(id=name, external=True))
        everyone.append(Scope.model_construct(id=name, agents=names))
    return Directory(everyone)
