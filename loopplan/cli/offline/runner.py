"""Runs a PlanTest's cases on the real kernel, with a virtual clock and scripted answers, and says what differed."""

import heapq
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

from loopplan.base import jsontext
from loopplan.base.errors import ApiError
from loopplan.base.shapes import FIRST_ADMIN, Actor, Failure, JsonObject
from loopplan.cli.offline import coverage, files
from loopplan.cli.offline.cases import ExpectedStep, PlanTest, PlanTestCase, Scripted
from loopplan.language.delays import BusinessDays
from loopplan.language.diagnostics import suggest
from loopplan.language.fields import Nonconforming, conform_fields
from loopplan.language.plan import Plan
from loopplan.language.steps.registry import EFFECT_TYPES
from loopplan.language.steps.run_agent import AgentRequest
from loopplan.language.times import format_duration, parse_duration, parse_timestamp, parse_until
from loopplan.model.agents import Agent
from loopplan.model.calendars import Calendar
from loopplan.model.directory import Listed, Member, Scope
from loopplan.model.jobs import JobResult, job_key
from loopplan.model.messages import (
    CallbackSignal,
    Commit,
    DecideSignal,
    Lookup,
    Receipt,
    RunFacts,
    Seat,
    SeatReply,
    SeatRequest,
    StepOpened,
)
from loopplan.model.runs import StepRecord
from loopplan.model.step_requests import ApprovalRequest, CallbackRequest, StepRequest
from loopplan.model.tool_approvals import GatedCall, ToolApproval, agent_step_of, approval_step_id
from loopplan.model.verdict import hash_token
from loopplan.services.runs import seats
from loopplan.services.runs.lookups import Directory, names_in
from workflows.kernel.kernel import Kernel
from workflows.kernel.machine import Program
from workflows.kernel.state import Step, Undoing, Waiting

_TOKEN = "offline"
_MANAGER = "manager"
_ANY_APPROVER = ToolApproval(assignee="approver")
_MONDAY_TO_FRIDAY = Calendar(timezone="UTC")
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
    asked: list[str] | None = None
    reminders: int = 0


class Simulation:
    def __init__(
        self,
        program: Program,
        case: PlanTestCase,
        documents: Sequence[Listed] | None = None,
        on_commit: Callable[[Commit], None] = lambda _: None,
    ) -> None:
        self.steps: dict[str, Seen] = {}
        self.ports: set[tuple[str, str]] = set()
        self.began = self.now = parse_timestamp(case.started_at)
        self._case, self._on_commit = case, on_commit
        self._directory = None if documents is None else Directory(documents, self.now)
        self._calendars = None if documents is None else {one.id: one for one in documents if isinstance(one, Calendar)}
        self._approvals: dict[str, StepRecord] = {}
        self._answers: list[tuple[datetime, int, str, Scripted]] = []
        self._agents = None if documents is None else {one.id: one for one in documents if isinstance(one, Agent)}
        self._gated_calls: dict[str, list[GatedCall]] = {}
        self._once_decided: dict[str, Scripted] = {}
        """By the step's id: the answers of the agents that wait for approvals."""
        self._events = 0
        starter = Actor(type="member", id=case.started_by)
        facts = RunFacts(
            id="offline",
            tenant="offline",
            plan="offline",
            version=1,
            key=case.key,
            started_by=starter,
            started_at=self.began,
        )
        try:
            plan_input = conform_fields(program.plan.input, case.input)
        except Nonconforming as error:
            raise BadScript(f"the input would be refused: {error}") from None
        self.kernel = Kernel(program, facts, plan_input, watcher=self)
        self._undo_log = self.kernel.keep_undo_log()

    def run(self) -> None:
        """Until the run ends, or waits for something that the script never gives."""
        while True:
            self.kernel.advance()
            if self.kernel.has_commit:
                self._commit(self.kernel.take_commit())
            elif not (self._next_input() or self._begin_undoing()):
                return

    def _begin_undoing(self) -> bool:
        """A called plan is only scripted here, so there is nothing of its own to undo."""
        state = self.kernel.state
        if state.undoing or not (state.ending and state.ending.error and self.kernel.plan.has_undo):
            return False
        state.undoing, state.ending = Undoing(state.ending, self._undo_log.queue(lambda _: None, lambda _: False)), None
        return True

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
            if event.step_id and event.type in ("step.completed", "step.fenced", "step.skipped"):
                seen = self.steps.setdefault(event.step_id, Seen(self.now))
                seen.status, seen.port, seen.at = event.type.removeprefix("step."), event.port, self.now
        lookups = {opened.step_id: lookup for opened in commit.opened if (lookup := self._open(opened))}
        ends = {delay.key: end for delay in commit.business_days if (end := self._end_of(delay))}
        reply = self._change_seats(commit.seat_request) if commit.seat_request else None
        self.kernel.committed(Receipt(at=self.now, lookups=lookups, business_days=ends, seat_reply=reply))

    def _end_of(self, delay: BusinessDays) -> datetime | None:
        calendar = _MONDAY_TO_FRIDAY if self._calendars is None else self._calendars.get(delay.calendar)
        return calendar.after(self.now, delay.business_days) if calendar else None

    def _change_seats(self, request: SeatRequest) -> SeatReply:
        """A script can cause only reminders and escalations."""
        seen, step = (
            self.steps[request.step_id],
            self._approvals[request.step_id].model_copy(update={"seats": request.seats}),
        )
        if request.reminder:
            seen.reminders += 1
            return SeatReply(seats=request.seats)
        change = seats.escalate(step, self._directory or _Everyone(step.request, self._case, self.now))
        return SeatReply(seats=self._seated(request.step_id, change.step.seats))

    def _seated(self, step_id: str, given: Sequence[Seat]) -> list[Seat]:
        """Offline, a seat's token is its holder's name."""
        self.steps[step_id].asked = [seat.holder for seat in given]
        return [seat.model_copy(update={"token_hashes": (hash_token(seat.holder),)}) for seat in given]

    def _open(self, opened: StepOpened) -> Lookup | None:
        request, steps = opened.request, self._case.steps
        self.steps[opened.step_id].text = getattr(request, "text", None) or getattr(request, "prompt", None)
        known = self._directory or _Everyone(request, self._case, self.now)
        found = known.look_up("offline", opened, self._case.started_by)
        if found and found.error:
            return found
        if script := steps.get(opened.step_id) or steps.get(_node_of(opened.step_id)):
            if script.error and request.kind in ("approval", "message", "notice", "timer"):
                return Lookup(error=Failure(**dict(script.error)))
            if request.kind in ("message", "notice", "timer") or (request.kind == "approval") != bool(script.decision):
                given = "a decision" if script.decision else "an output"
                raise BadScript(f'"{opened.step_id}" does not take {given}')
            due = self.now + parse_duration(script.after)
            heapq.heappush(self._answers, (due, len(self.steps), opened.step_id, script))
            if script.tool_calls:
                self._gated_calls[opened.step_id] = list(self._calls_of(opened, script))
                return Lookup(work="run_agent")
        if request.kind in ("message", "notice") or not found:
            return None
        if isinstance(request, ApprovalRequest):
            self._approvals[opened.step_id] = StepRecord.model_construct(
                **dict(opened),
                actor=None if request.is_for_a_group else Actor(type="member", id=found.seats[0].holder),
                started_by=Actor(type="member", id=self._case.started_by),
                barred=known.excluded(request),
            )
            return Lookup(seats=self._seated(opened.step_id, found.seats))
        return Lookup(actor=found.actor, token_hashes=[hash_token(_TOKEN)], work=None if found.actor else found.work)

    def _calls_of(self, opened: StepOpened, script: Scripted) -> Iterator[GatedCall]:
        if not isinstance(request := opened.request, AgentRequest | CallbackRequest):
            raise BadScript(f'"{opened.step_id}" runs no agent, so it does not take `toolCalls`')
        agent = request.agent if isinstance(request, AgentRequest) else request.responder
        profile = (self._agents or {}).get(agent)
        gated = profile.tool_approvals if profile and profile.reached_by == "facade" else {}
        for number, call in enumerate(script.tool_calls, 1):
            if not (approval := _ANY_APPROVER if self._agents is None else gated.get(call.tool)):
                raise BadScript(f'"{agent}" is no facade with a tool "{call.tool}" that needs approval')
            yield GatedCall(
                step_id=approval_step_id(opened.step_id, number), agent=agent, approval=approval, **dict(call)
            )

    def _next_input(self) -> bool:
        kernel, answers = self.kernel, self._answers
        for step_id in [one for one in self._once_decided if job_key(one, "run_agent") in kernel.state.jobs]:
            heapq.heappush(answers, (self.now, len(self.steps), step_id, self._once_decided.pop(step_id)))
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
        if calls := self._gated_calls.pop(step_id, None):
            self._once_decided[step_id] = script
            kernel.job_done(kernel.state.jobs[job_key(step_id, "run_agent")], JobResult(gated_calls=calls), self.now)
        elif waiting.work:
            error = Failure(**dict(script.error)) if script.error else None
            result = JobResult(output=_GIVEN_ANYWAY.get(waiting.kind, {}) | (script.output or {}), error=error)
            kernel.job_done(kernel.state.jobs[job_key(step_id, waiting.work)], result, self.now)
        elif script.decision:
            self._decide(waiting, script, script.decision)
        else:
            try:
                kernel.answer(CallbackSignal(step_id=step_id, token=_TOKEN, output=script.output, error=script.error))
            except ApiError as refusal:
                raise BadScript(f'the output for "{step_id}" would be refused: {refusal.message}') from None

    def _decide(self, waiting: Waiting, script: Scripted, decision: str) -> None:
        step_id, asked = waiting.step.id, self.steps[waiting.step.id].asked or []
        for name in _voters(script) or asked:
            if step_id not in self.kernel.state.waiting:
                return
            if script.form and not self._approvals[step_id].approval.form:
                raise BadScript(f'"{step_id}" has no form')
            signal = DecideSignal(
                step_id=step_id, token=name, decision=decision, comment=script.comment, form=script.form
            )
            try:
                if not self.kernel.answer(signal):
                    raise BadScript(
                        f'"{name}" cannot decide "{step_id}", which has asked {", ".join(asked)}, once each'
                    )
            except ApiError as refusal:
                raise BadScript(f'the decision on "{step_id}" would be refused: {refusal.message}') from None


def _voters(script: Scripted) -> list[str]:
    return [script.by] if isinstance(script.by, str) else script.by or []


class _Everyone(Directory):
    """For a test with no directory. Each name is a member, an agent and a scope, and everyone has a manager."""

    def __init__(self, request: StepRequest, case: PlanTestCase, now: datetime) -> None:
        names, voters = list(filter(None, names_in(request))), []
        if isinstance(request, ApprovalRequest):
            voters = [name for script in case.steps.values() for name in _voters(script)]
            voters += [f"candidate-{number + 1}" for number in range(request.quorum - len(voters))]
            names += [*voters, request.escalate_to or _MANAGER, _MANAGER, f"{_MANAGER}-of-{_MANAGER}"]
        everyone: list[Listed] = []
        for name in dict.fromkeys(names):
            everyone.append(Member.model_construct(id=name, manager=_MANAGER + f"-of-{_MANAGER}" * (name == _MANAGER)))
            everyone.append(Agent.model_construct(id=name, external=True))
            everyone.append(Scope.model_construct(id=name, agents=names, members=voters))
        super().__init__(everyone, now)


_STEPS_SHOWN = 40


@dataclass
class CaseResult:
    name: str
    problems: list[str]
    path: list[str]


@dataclass
class TestResult:
    cases: list[CaseResult]
    ports: int
    unreached: list[str]


def run_test(test: PlanTest, folder: Path) -> TestResult:
    document = files.one_plan(folder / test.plan)
    program = Program(document.parsed)
    directory = _directory(test, folder)
    results, reached = [], set()
    for case in test.cases:
        problems, path = list(_unknown_steps(program.plan, case)), []
        try:
            simulation = Simulation(program, case, directory)
            simulation.run()
            reached |= simulation.ports
            ran = (step_id for step_id, seen in simulation.steps.items() if seen.status == "completed")
            reached |= {(_node_of(step_id), coverage.TAKEN) for step_id in ran}
            problems += _differences(case, simulation)
            path = [
                _told(step_id, seen, simulation, document)
                for step_id, seen in list(simulation.steps.items())[-_STEPS_SHOWN:]
            ]
        except BadScript as error:
            problems.append(str(error))
        results.append(CaseResult(case.name, problems, path))
    ports = coverage.ports_to_cover(program.plan, document.unnamed)
    return TestResult(results, len(ports), [label for port, label in ports.items() if port not in reached])


def _directory(test: PlanTest, folder: Path) -> list[Listed] | None:
    if test.directory is None:
        return None
    paths = [test.directory] if isinstance(test.directory, str) else test.directory
    found = files.read_documents(folder / path for path in paths)
    listed = [d for d in found if d.kind in ("Member", "Scope", "Agent", "Calendar") or not d.source.readable]
    files.FileChecker(listed)
    if not files.report(listed):
        raise ApiError(422, "file.invalid", "the test's directory has mistakes")
    everyone = [document.parsed for document in listed if isinstance(document.parsed, Listed)]
    if FIRST_ADMIN not in files.names_declared(listed).get("member", ()):
        everyone.append(Member(id=FIRST_ADMIN, role="admin"))
    return everyone


def _unknown_steps(plan: Plan, case: PlanTestCase) -> Iterator[str]:
    """A mistyped id would otherwise read as a step that never answers, or that never ran."""
    word = "node" if plan.steps is None else "step"
    for step_id in [*case.steps, *case.expect.steps]:
        for part in (agent_step_of(step_id) or step_id).split("."):
            if part not in plan.nodes and not part.isdigit():
                yield f'the plan has no {word} "{part}": {suggest(part, plan.nodes, word + "s")}'


def _differences(case: PlanTestCase, simulation: Simulation) -> Iterator[str]:
    expect, state = case.expect, simulation.kernel.state
    ending = state.ending
    yield from _compare("status", expect.status, ending.status if ending else "undoing" if state.undoing else "running")
    yield from _compare("code", expect.code, ending.error.code if ending and ending.error else None)
    yield from _compare("reply", expect.reply, ending.reply.text if ending and ending.reply else None)
    not_undone = [cause.step_id for cause in ending.error.not_undone] if ending and ending.error else []
    yield from _compare("notUndone", expect.not_undone, not_undone)
    yield from _compare("output", expect.output, ending.output if ending else None)
    for name, value in (expect.state or {}).items():
        yield from _compare(f"state.{name}", value, state.variables.get(name))
    for step_id, expected in expect.steps.items():
        seen = simulation.steps.get(step_id)
        if isinstance(expected, str):
            status = "never" if not seen else "timed_out" if seen.port == "timed_out" else seen.status
            yield from _compare(step_id, expected, "never" if (expected, status) == ("never", "skipped") else status)
        elif seen is None:
            yield f"{step_id}: expected it to run, but it never did"
        else:
            yield from _step_differences(step_id, expected, seen, simulation)


def _step_differences(step_id: str, expected: ExpectedStep, seen: Seen, simulation: Simulation) -> Iterator[str]:
    for key in ("port", "input", "text", "asked", "reminders"):
        yield from _compare(f"{step_id}.{key}", getattr(expected, key), getattr(seen, key))
    if expected.at:
        at = parse_until(expected.at)
        if seen.at != (simulation.began + at if isinstance(at, timedelta) else at):
            yield f"{step_id}.at: expected {expected.at}, got {format_duration(seen.at - simulation.began)}"


def _compare(what: str, expected: object, found: object) -> Iterator[str]:
    if expected is not None and not _same(expected, found):
        yield f"{what}: expected {jsontext.dumps(expected)[:500]}, got {jsontext.dumps(found)[:500]}"


def _same(a: object, b: object) -> bool:
    """Equality as JSON has it: Python's would take true for 1."""
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(_same(a[key], b[key]) for key in a)
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(_same, a, b))
    return a == b and isinstance(a, bool) == isinstance(b, bool)


def _told(step_id: str, seen: Seen, simulation: Simulation, document: files.Document) -> str:
    elapsed, unnamed = seen.at - simulation.began, document.unnamed.get(_node_of(step_id))
    line = f" (line {unnamed[1]})" if unnamed else ""
    return f"{step_id}{line} -> {seen.port or seen.status}" + (f" (after {elapsed})" if elapsed else "")


def _node_of(step_id: str) -> str:
    return step_id.rpartition(".")[2]
