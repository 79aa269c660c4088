"""The operations that nodes are made of: read a value, wait, take a port, open and close a frame, end the run."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any, Protocol

from loopplan.base import jsontext, limits
from loopplan.base.lru_cache import LruCache
from loopplan.base.shapes import Actor, Failure, JsonObject
from loopplan.language.delays import BusinessDays, Delay
from loopplan.language.evaluation import check_nesting
from loopplan.language.fields import Field, Fields, Nonconforming, conform, conform_fields
from loopplan.language.plan import Plan
from loopplan.language.times import format_timestamp
from loopplan.language.typing_rules import STRING
from loopplan.language.values import Data, Environment, Escape, Value
from loopplan.model.jobs import Job, JobKind, job_key
from loopplan.model.messages import (
    Accepted,
    Addressed,
    Cause,
    Event,
    Receipt,
    ReportedError,
    RunError,
    RunFacts,
    RunResult,
    StepClosed,
    StepFailedUnopened,
    StepOpened,
)
from loopplan.model.step_requests import StepRequest
from loopplan.model.tool_approvals import agent_step_of
from workflows.kernel.engines import Engine
from workflows.kernel.state import Frame, Leave, Place, RunState, Scope, Spawn, Step, Timer, Waiting


class Program:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.signatures = plan.signatures()
        infos = (plan.steps or {}).values()
        self.outputs_read = {key for info in infos for key in (*(info.reads or ()), *(info.reads_at_end or ()))}


_programs = LruCache[str, Program](limits.CACHED_PLAN_BYTES)


def load_program(text: str) -> Program:
    """Runs of one plan share it, so each expression is compiled once a worker."""
    return _programs.keep(text, _programs.get(text) or Program(Plan.load(text)), len(text))


EFFORT_PER_COMMIT = 1000
"""About 500 small steps. It bounds a commit's size, and how long the workflow goes without yielding."""
EFFORT_OF_A_GROUP = 50
"""This keeps the seats that one commit opens, and so its receipt, to a few thousand."""
_BYTES_PER_EFFORT = 4 * limits.KIB
_OPERATIONS_PER_EFFORT = 100
_LARGEST_REQUEST = 7 * limits.MIB
"""A step's record holds its request and an input of up to 8 MiB, and MongoDB takes 16 MiB."""
_LARGEST_ITEM = 4 * limits.KIB
_SETBACKS = ("failed", "rejected", "timed_out", "exhausted")


class StepFailed(Exception):
    """Takes the step out by its `failed` port, or fails the run if it has none."""

    def __init__(self, code: str, message: str) -> None:
        self.failure = Failure(code=code, message=message)


class RunFailed(StepFailed):
    """Fails the whole run, because no port of one step could put it right."""


class Watcher(Protocol):
    """Sees more than the events tell: each step's input, and every port that is taken. For offline tests."""

    def entered(self, step: Step) -> None: ...
    def left(self, step: Step, port: str) -> None: ...


class StepLog(Protocol):
    """Is told of each step as it begins and completes, which is what undoing it takes."""

    def began(self, machine: "Machine", step: Step) -> None: ...

    def completed(self, step: Step, output: JsonObject) -> None: ...


class Machine:
    def __init__(
        self,
        program: Program,
        facts: RunFacts,
        plan_input: JsonObject,
        state: RunState,
        engine: Engine,
        watcher: Watcher | None,
    ) -> None:
        self.engine, self.watcher = engine, watcher
        self.plan, self.signatures, self.facts, self.state = program.plan, program.signatures, facts, state
        run = {"id": facts.id, "key": facts.key or "", "startedBy": facts.started_by.id}
        self.everywhere = {"plan": {"input": plan_input}, "state": state.variables, "run": run}
        if self.plan.steps is not None and facts.started_at:
            run["startedAt"] = format_timestamp(facts.started_at)
            self.everywhere["input"] = plan_input
        self._outputs_read = program.outputs_read
        self.step_log: StepLog | None = None
        self.meter = engine.meter()
        """Shared by an edge's bindings and the node that they lead to."""

    def settle_meter(self) -> None:
        """Add what the last step has cost to the commit's effort, and give the next step a full allowance."""
        self.add_effort(self.meter.used // _OPERATIONS_PER_EFFORT)
        self.meter.used = 0

    def add_effort(self, effort: int) -> None:
        if self.engine.bounds_work:
            self.state.batch.effort += effort

    def value(self, step: Step, value: Value, wanted: Field = STRING) -> Any:
        return self.conformed(step, value, self.evaluate(step, value), wanted, value.ref or "")

    def conformed(self, step: Step, value: Value, found: Any, wanted: Field, path: str) -> Any:
        if isinstance(found, list | dict) and self._environment(step).has_conformed(value, wanted):
            return found
        return conform(wanted, found, path, self.meter)

    def names(self, step: Step, values: Sequence[Value]) -> list[str]:
        """The strings that the values give, less those that are optional and absent."""
        self.add_effort(len(values))
        names = [conform(STRING, name) for value in values if (name := self.evaluate(step, value)) is not None]
        if self.engine.bounds_work and any(len(name) > limits.NAME_CHARACTERS for name in names):
            raise StepFailed(
                "limit.value_size", f"a name is longer than the limit of {limits.NAME_CHARACTERS} characters"
            )
        return names

    def evaluate(self, step: Step, value: Value) -> Any:
        return self._environment(step).evaluate(value, self.data(step), self.meter)

    def text(self, step: Step, text: str, *, exact: bool = False, escape: Escape | None = None) -> str:
        data = self.data(step)
        return self._environment(step).render(text, data, self.meter, exact=exact, escape=escape)

    def test(self, step: Step, test: str) -> bool:
        return self._environment(step).test(test, self.data(step), self.meter)

    def data(self, step: Step) -> Data:
        """What a step's config can read."""
        if self.plan.steps is None:
            return self.everywhere | {"input": step.input}
        if (undoing := self.state.undoing) and undoing.current:
            return self.everywhere | undoing.current.data
        return self.data_at(step.place, self.plan.steps[step.node].reads)

    def data_at(self, place: Place, reads: list[str] | None) -> Data:
        data, outputs = dict(self.everywhere), dict[str, JsonObject]()
        for scope in reversed(self.scopes_around(place)):
            data |= scope.names
            outputs |= {key.partition(".")[0]: scope.outputs[key] for key in reads or () if key in scope.outputs}
        return data | {"steps": outputs}

    def frames_around(self, place: Place) -> Iterator[tuple[Frame, int]]:
        return self.state.frames_around(place)

    def scopes_around(self, place: Place) -> list[Scope]:
        inner = [frame.scopes[index] for frame, index in self.frames_around(place) if index in frame.scopes]
        return [*inner, self.state.scope]

    def keep_output(self, leave: Leave) -> None:
        """Keep a step's output for the later steps that read it."""
        node = self.plan.nodes[leave.step.node]
        key = node.id if leave.port == node.success_port else f"{node.id}.{leave.port}"
        if key in self._outputs_read and key not in (scope := self.scopes_around(leave.place)[0]).outputs:
            check_nesting(leave.output, self.meter)
            self.hold(size := self.size_of(leave.output))
            scope.outputs[key] = leave.output
            scope.size += size

    def drop_scope(self, frame: Frame, index: int) -> None:
        self.state.held -= frame.scopes.pop(index).size

    def output_fields(self, step: Step) -> Fields | None:
        return self.signatures.ports(self.plan.nodes[step.node])["completed"]

    def _environment(self, step: Step) -> Environment:
        return self.signatures.at(self.plan.nodes[step.node])

    def size_of(self, value: Any) -> int:
        """A value's size. Handling large values brings the next commit, and with it a pause, closer."""
        size = jsontext.size_up_to(value, 2 * limits.RUN_BYTES)
        self.state.batch.effort += size // _BYTES_PER_EFFORT
        return size

    def hold(self, size: int, step: Step | None = None) -> None:
        """Count bytes against the run's limit, until the step, if there is one, closes."""
        if size > 0 and self.state.held + size > limits.RUN_BYTES:
            raise _run_too_large()
        self.state.held += size
        if step:
            step.size += size

    def record(self, kind: str, step: Step, **more: Any) -> None:
        self.state.batch.events.append(Event(type=kind, step_id=step.id, node_id=step.node, **more))
        self.state.batch.effort += 1
        if message := more.get("message"):
            self.add_effort(len(message) // 1000)

    def record_answer(self, step: Step, signal: Addressed, actor: Actor, **more: Any) -> None:
        self.state.batch.credentials[len(self.state.batch.events)] = signal.credential or ""
        self.record("answer.applied", step, actor=actor, **more)

    def begin_delays(self, *delays: Delay | None) -> None:
        """Have the next commit's receipt say when these delays are over."""
        self.state.batch.business_days |= {one.key: one for one in delays if isinstance(one, BusinessDays)}

    def wait(self, step: Step, request: StepRequest, label: str, *, with_input: bool = True) -> None:
        item = None if request.kind == "message" else self._item_of(step)
        given = step.input if with_input else {}
        opened = StepOpened(step_id=step.id, node_id=step.node, request=request, input=given, item=item)
        if len(step.input) >= 8 and jsontext.size_up_to(step.input, 2 * limits.RUN_BYTES) > 2 * limits.RUN_BYTES:
            raise _run_too_large()
        if (
            self.size_of(opened) > _LARGEST_REQUEST
            and self.engine.bounds_work
            and jsontext.size(request) > _LARGEST_REQUEST
        ):
            raise StepFailed("limit.value_size", "what the step asks for is larger than the limit of 7 MiB")
        self._open(step)
        self.state.waiting[step.id] = Waiting(step, request.kind, label[:120])
        self.state.batch.opened[step.id] = opened

    def _item_of(self, step: Step) -> str | None:
        """The item of the nearest loop over a list, for the step's record. A large one is left out."""
        for frame, index in self.frames_around(step.place) if self.engine.keeps_records else ():
            if self.plan.nodes[frame.step.node].type in ("for_each", "fan_out"):
                is_small = jsontext.size_up_to(frame.items[index], _LARGEST_ITEM) <= _LARGEST_ITEM
                return jsontext.dumps(frame.items[index]) if is_small else None
        return None

    def note_unopened(
        self, step: Step, port: str, error: Failure | None = None, *, held_approval: bool = False
    ) -> None:
        if self.engine.keeps_records:
            about = {
                "step_id": step.id,
                "node_id": step.node,
                "item": self._item_of(step),
                "place": len(self.state.batch.closed),
            }
            self.state.batch.unopened.append(
                StepFailedUnopened(**about, port=port, error=error, held_approval=held_approval)
            )

    def blame(self, place: Place, cause: Cause | None) -> None:
        """Note the failure that has ended a thread. It stays to blame unless a frame around it succeeds even so."""
        if self.engine.keeps_records and cause and cause.port in ("failed", "timed_out"):
            self.state.batch.blamed[cause.step_id] = True
            for frame, _ in self.frames_around(place):
                frame.blamed.append(cause.step_id)

    def excuse(self, frame: Frame) -> None:
        self.state.batch.blamed |= dict.fromkeys(frame.blamed, False)

    def open_frame(self, step: Step, items: int | None = None) -> Frame:
        self._open(step, items if self.engine.keeps_records else None)
        frame = self.state.frames[step.id] = Frame(step)
        return frame

    def _open(self, step: Step, items: int | None = None) -> None:
        if len(self.state.waiting) + len(self.state.frames) >= limits.OPEN_STEPS and self.engine.bounds_work:
            message = f"the run would have more than the limit of {limits.OPEN_STEPS:,} steps open at once"
            raise RunFailed("limit.open_steps", f"{message}; lower a fan-out's maxConcurrency")
        self.hold(self.size_of(step.input), step)
        if step.place.frame:
            self.state.frames[step.place.frame].members[step.id] = None
        self.record("step.started", step, items=items)

    def spawn(self, frame: Frame) -> None:
        if not frame.spawning:
            frame.spawning = True
            self.state.agenda.appendleft(Spawn(frame.step.id))

    def descend(self, frame: Frame, port: str, output: JsonObject, *, numbered: bool) -> None:
        """Begin the frame's next branch or pass."""
        step, index = frame.step, frame.started
        frame.started += 1
        prefix = f"{step.id}.{index}." if numbered else step.place.prefix
        self.state.agenda.appendleft(Leave(step, port, output, Place(step.id, index, prefix)))

    def finish(self, step: Step, port: str, output: JsonObject | None = None, answer: Accepted | None = None) -> None:
        """Close a step and leave it by a port."""
        waited = step.id in self.state.waiting
        error = output["error"] if output and port == "failed" else {}
        failure = Failure(**error) if error else None
        if failure and not waited:
            self.note_unopened(step, port, failure)
        if port == "completed" and (frame := self.state.frames.get(step.id)):
            self.excuse(frame)
        if self.step_log and waited and port == "completed":
            self.step_log.completed(step, output or {})
        self.close(step, port, answer, output if answer and not error and self.engine.keeps_records else None, failure)
        self.record("step.completed", step, port=port, actor=answer and answer.actor, **error)
        if port in _SETBACKS:
            told = error or {"message": answer and answer.comment}
            step.cause = Cause(node_id=step.node, step_id=step.id, port=port, **told)
        # A thread runs on until it must wait; threads that the world has woken take turns.
        (self.state.agenda.append if waited else self.state.agenda.appendleft)(
            Leave(step, port, output or {}, step.place)
        )

    def fail(
        self, step: Step, failure: Failure, answer: Accepted | None = None, more: JsonObject | None = None
    ) -> None:
        if agent_step := agent_step_of(step.id):
            # The agent's step fails once the kernel knows which of its other approvals have been stored.
            self.state.waiting[agent_step].failure = failure
            self.close(step, "failed", error=failure)
            self.record("step.completed", step, port="failed", **failure.model_dump())
        elif self.plan.nodes[step.node].type in ("parallel", "end") and self.plan.steps is None:
            self.fail_run(failure, Cause(node_id=step.node, step_id=step.id, **failure.model_dump()))
        else:
            if self.plan.nodes[step.node].type == "for_each":
                more = {"results": [], "failures": []}
            self.finish(step, "failed", {"error": failure.model_dump(), **(more or {})}, answer)

    def complete(
        self,
        step: Step,
        output: JsonObject | None,
        error: Failure | ReportedError | None,
        answer: Accepted | None = None,
    ) -> None:
        """Close a step with what the outside world has given, which must fit what the node declares."""
        if error:
            return self.fail(step, Failure(code=error.code, message=error.message), answer)
        declared = None if self.state.waiting[step.id].kind == "undo_plan" else self.output_fields(step)
        try:
            output = output if declared is None else conform_fields(declared, output or {})
        except Nonconforming as problem:
            return self.fail(step, Failure(code="output.invalid", message=str(problem)), answer)
        self.size_of(output)
        return self.finish(step, "completed", output, answer)

    def fail_because_of(self, step: Step, failures: list[RunError], summary: str, output: JsonObject) -> None:
        """Fail a loop or a `parallel`. A rejection inside it has its own port, so no handler of failures takes it."""
        first = next((one for one in failures if one.is_rejection), failures[0])
        error = {"code": first.code, "message": f"{summary}; {first.message}"[:2000]}
        self.finish(step, "rejected" if first.is_rejection else "failed", output | {"error": error})
        step.cause = first.cause

    def close(
        self,
        step: Step,
        port: str | None,
        answer: Accepted | None = None,
        output: JsonObject | None = None,
        error: Failure | None = None,
    ) -> None:
        """Forget a step, if it is open, and fence whatever is open inside it."""
        state = self.state
        if frame := state.frames.get(step.id):
            self._fence(frame.members)
            state.held -= sum(scope.size for scope in frame.scopes.values())
            del state.frames[step.id]
        elif waiting := state.waiting.pop(step.id, None):
            self._fence(waiting.approvals)
            # What has not been committed yet is withdrawn, so it never shows.
            if state.batch.opened.pop(step.id, None) is None and waiting.recorded:
                state.batch.closed.append(
                    StepClosed(step_id=step.id, port=port, answer=answer, output=output, error=error)
                )
            self._drop_jobs(waiting, fenced=port is None, answered=answer is not None)
            if waiting.is_call:
                self.count_call(step, -1)
        else:
            return
        if state.replay and step.id in state.replay.deferred:
            # Its result has been reused, or it has lost the same race again. Either way it is not repeated.
            del state.replay.deferred[step.id]
            state.replay.unsafe.pop(step.id, None)
            state.batch.sought.pop(step.id, None)
        state.held -= step.size
        if step.place.frame:
            del state.frames[step.place.frame].members[step.id]

    def count_call(self, step: Step, change: int) -> None:
        for frame, _ in self.frames_around(step.place):
            if self.plan.nodes[frame.step.node].type == "for_each":
                frame.calls += change
                if change < 0:
                    self.spawn(frame)

    def open_step(self, step_id: str) -> Step | None:
        opened = self.state.waiting.get(step_id) or self.state.frames.get(step_id)
        return opened.step if opened else None

    def _fence(self, step_ids: Iterable[str]) -> None:
        for step_id in list(step_ids):
            if step := self.open_step(step_id):
                self.close(step, None)
                self.record("step.fenced", step)

    def add_job(
        self, kind: JobKind, step: Step, target: str = "", *, detached: bool = False, opening: int = 1, attempt: int = 1
    ) -> None:
        opening = waiting.opening if (waiting := self.state.waiting.get(step.id)) else opening
        job = Job(kind=kind, run_id=self.facts.id, step_id=step.id, target=target, attempt=attempt, opening=opening)
        self.state.jobs[job.key] = job
        if detached:
            self.state.detached[job.key] = step.node
        else:
            # It takes the place of a delivery that an earlier opening has left running.
            self.state.detached.pop(job.key, None)

    def _drop_jobs(self, waiting: Waiting, *, fenced: bool, answered: bool) -> None:
        step = waiting.step
        for target in waiting.deliveries:
            key = job_key(step.id, "deliver", target)
            if answered:
                # A quick answer must not make the scope's channels miss the message.
                self.state.detached[key] = step.node
            else:
                self.state.jobs.pop(key, None)
        if waiting.work:
            self.state.jobs.pop(job_key(step.id, waiting.work), None)
        if fenced and waiting.work == "ask_a2a" and not waiting.deliveries:
            self.add_job("abandon_a2a", step, detached=True, opening=waiting.opening)

    def set_timer(self, at: datetime, step_id: str, job: Job | None = None) -> int:
        """Gives the timer's number."""
        state = self.state
        state.timers_set += 1
        if state.timers_set % 256 == 0:
            state.timers = [timer for timer in state.timers if self.counts(timer)]
            heapq.heapify(state.timers)
        heapq.heappush(state.timers, (at, state.timers_set, step_id, job))
        return state.timers_set

    def counts(self, timer: Timer) -> bool:
        _, _, step_id, job = timer
        return bool(self.open_step(step_id)) or (job is not None and job.key in self.state.detached)

    def fail_run(self, failure: Failure, cause: Cause | None) -> None:
        self.end(RunResult(status="failed", error=RunError(code=failure.code, message=failure.message, cause=cause)))

    def end(self, ending: RunResult) -> None:
        self._fence([*self.state.frames, *self.state.waiting])
        self.state.agenda.clear()
        self.state.ending = ending
        told = ending.error.model_dump(include={"code", "message"}) if ending.error else {}
        must_undo = ending.error and self.plan.has_undo and not self.state.undoing
        self.state.batch.events.append(Event(type="run.undoing" if must_undo else f"run.{ending.status}", **told))
        if ending.error and not self.state.undoing:
            self.blame(Place(), ending.error.cause)


def end_of(delay: Delay, receipt: Receipt) -> datetime:
    if (end := receipt.end_of(delay)) is None:
        assert isinstance(delay, BusinessDays)
        raise StepFailed("calendar.unknown", f'there is no calendar "{delay.calendar}"')
    return end


def _run_too_large() -> StepFailed:
    return StepFailed("limit.run_size", "the run would hold more than the limit of 8 MiB")
