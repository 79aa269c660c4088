"""Runs a plan against the records of a run, and opens nothing. `workflows/kernel/replay.py` explains the rules."""

from collections.abc import Callable
from dataclasses import dataclass, field

from loopplan.base import clock
from loopplan.base.errors import ApiError
from loopplan.infra.fairness import Pacer
from loopplan.language.steps.registry import EFFECT_TYPES
from loopplan.model.messages import Event, Receipt, StepFailedUnopened, StepOpened
from loopplan.model.past_steps import PastStep
from loopplan.model.runs import RunRecord
from loopplan.model.step_requests import ChildRunRequest
from loopplan.services.container import Services
from loopplan.store import past_steps, runs
from workflows.kernel.kernel import Kernel
from workflows.kernel.machine import load_program
from workflows.kernel.state import Batch, Replay, RunState
from workflows.kernel.undo import UndoLog
from workflows.kernel.unsafe_effects import FORCE_REQUIRED

_SECONDS_PER_EFFORT = 15e-6
_FAILURES_A_COMMIT = 500


@dataclass
class DryRun:
    """`run` is the record with the version and the input on which it is to go on."""

    run: RunRecord
    compiled: str
    past: dict[str, PastStep]
    kernel: Kernel
    undo_log: UndoLog | None = None
    reused: list[str] = field(default_factory=list)
    blamed: dict[str, bool] = field(default_factory=dict)
    unopened: list[StepFailedUnopened] = field(default_factory=list)
    """The failures that it has come to. On another version, they may be new or have other consequences."""

    @property
    def deferred(self) -> dict[str, StepOpened]:
        """The steps that the run would open first."""
        assert self.kernel.state.replay is not None
        return {step_id: opened for step_id, opened in self.kernel.state.replay.deferred.items() if opened}

    def kept(self) -> list[str]:
        """The steps that are open now, and that would ask the same. A child run stays on the version that it has."""
        kept = []
        for step_id, opened in self.deferred.items():
            if (past := self.past.get(step_id)) and past.is_waiting:
                if isinstance(was := past.request, ChildRunRequest) and isinstance(opened.request, ChildRunRequest):
                    opened = opened.model_copy(
                        update={"request": opened.request.model_copy(update={"version": was.version})}
                    )
                kept += [step_id] if past.asked_the_same(opened) else []
        return kept

    def children(self) -> dict[str, tuple[str, ChildRunRequest]]:
        """By the step's id: the child runs that going on would resume, with what they would be asked."""
        found = {}
        for step_id, opened in self.deferred.items():
            past, request = self.past.get(step_id), opened.request
            if past and past.child and isinstance(request, ChildRunRequest) and past.may_reopen_as == request.plan:
                found[step_id] = past.child, request
        return found

    def needing_force(self) -> list[str]:
        state = self.kernel.state
        if state.ending and state.replay:
            is_stopped = state.ending.error and state.ending.error.code == FORCE_REQUIRED
            return list(state.replay.unsafe) if is_stopped else []
        # The run would stop at such a step wherever it lies, so the steps before it must not be done for nothing.
        unsafe = state.replay.unsafe if state.replay else {}
        hopeless = [step_id for step_id in unsafe if self.past[step_id].can_only_be_forced]
        return list(dict.fromkeys([*self.kernel.unaccounted_for(), *hopeless]))

    def state_to_begin_from(self, already_open: frozenset[str] = frozenset()) -> RunState:
        """What was replayed is in the run's events already. Only what is open again, or the run's end, is news."""
        state = self.kernel.state
        assert state.replay is not None
        state.replay.is_dry_run = False
        events = state.batch.events[-1:] if state.ending else []
        for step in [frame.step for frame in state.frames.values()] + [one.step for one in state.waiting.values()]:
            events += (
                [] if step.id in already_open else [Event(type="step.started", step_id=step.id, node_id=step.node)]
            )
        blamed = {step_id: True for step_id, is_blamed in self.blamed.items() if is_blamed}
        unopened = self.unopened[-_FAILURES_A_COMMIT:]
        state.batch = Batch(events, unopened=unopened, blamed=blamed, variables_changed=True, effort=1)
        state.commits = self.run.commits
        return state


def require_records(run: RunRecord) -> None:
    if run.commits and not run.keeps_records:
        message = (
            "an earlier release started this run and did not record its steps' results, or retention is deleting them: "
            "it can only be rerun"
        )
        raise ApiError(409, "run.not_resumable", message)


async def dry_run(
    services: Services,
    run: RunRecord,
    past: dict[str, PastStep] | None = None,
    *,
    as_it_was: bool = False,
    on_events: Callable[[list[Event]], None] | None = None,
) -> DryRun:
    """With `as_it_was`, failures are replayed too, so that the run goes exactly where it went, and undos are logged."""
    compiled = (await services.plans.get(run.tenant, run.plan, run.version)).record.compiled
    if past is None:
        # Undoing is an execution of its own, and replays the one before it.
        past = await past_steps.load(services.db, run.run_id, execution=run.execution - as_it_was)
    kernel = Kernel(load_program(compiled), run.facts(), run.input)
    dry = DryRun(run, compiled, past, kernel, kernel.keep_undo_log() if as_it_was else None)
    # A call that a migration fences in flight may have a result by the time that the run comes to it again.
    reusable = dict.fromkeys(
        step_id
        for step_id, step in past.items()
        if (step.result if as_it_was else step.is_reusable or (step.is_waiting and step.kind in EFFECT_TYPES))
    )
    asked_people = dict.fromkeys(step_id for step_id, step in past.items() if step.asked_people)
    replay = kernel.state.replay = Replay(reusable, asked_people=asked_people, is_dry_run=True)
    if not (as_it_was or run.is_forced):
        replay.unsafe = await _unsafe_steps(services, run, past)
    pacer = Pacer()
    while True:
        kernel.advance()
        batch = kernel.state.batch
        dry.reused += (event.step_id for event in batch.events if event.type == "step.reused" and event.step_id)
        if on_events:
            on_events(batch.events)
        dry.blamed |= batch.blamed
        dry.unopened += batch.unopened
        if kernel.state.ending or not (batch.sought or kernel.state.agenda or replay.results):
            return dry
        recorded = {step_id: past[step_id].result_for(sought) for step_id, sought in batch.sought.items()}
        effort = batch.effort
        kernel.drop_commit(Receipt.model_construct(at=clock.now(), recorded=recorded))
        await services.fair_share.wait_turn(run.tenant, effort * _SECONDS_PER_EFFORT)
        await pacer.pause_if_due()


async def undos_in_doubt(services: Services, run: RunRecord) -> list[str]:
    """The undos that failed and may have acted even so. A resume would take their steps to be still in effect."""
    if run.is_forced or not run.ends_as:
        return []
    return list(await _unsafe_steps(services, run, await past_steps.unfinished_undos(services.db, run.run_id)))


async def _unsafe_steps(services: Services, run: RunRecord, past: dict[str, PastStep]) -> dict[str, str | None]:
    acted = await runs.acted_below(services.db, run.run_id) if any(step.child for step in past.values()) else set()
    return {
        step_id: step.may_reopen_as
        for step_id, step in past.items()
        if step.effect != "none" or step.acted_before or (step.child in acted and not step.is_undone)
    }
