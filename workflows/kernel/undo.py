"""Undoing a run: the `undo` of each completed step, one at a time, from the last step back to the first.

What an `undo` reads is not stored anywhere. It is found by replaying the run from its records, with an `UndoLog`.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import replace

from loopplan.base.shapes import JsonObject
from loopplan.language.plan import UNDO
from loopplan.model.messages import Cause, RunError, RunResult
from loopplan.model.step_requests import UndoChildRequest
from workflows.kernel import flow
from workflows.kernel.machine import Machine
from workflows.kernel.state import Leave, Place, Step, Undo, Undoing

_MOST_NAMED = 20


class UndoLog:
    def __init__(self) -> None:
        self._began: dict[str, tuple[Step, JsonObject | None, bool]] = {}
        """Each step with what its `undo` reads, if it has one, and whether it calls a plan that has any."""
        self._outputs: dict[str, JsonObject] = {}
        """In the order in which the steps completed."""

    def began(self, machine: Machine, step: Step) -> None:
        plan = machine.plan
        data: JsonObject | None = None
        if (undo := plan.undo_of(step.node)) and plan.steps:
            read = machine.data_at(step.place, plan.steps[undo].reads)
            # The variables change in place, and copying them for each of 10,000 items is worth avoiding.
            reads_state = "state" in plan.nodes[undo].model_dump_json() + plan.steps[undo].model_dump_json()
            data = {name: value for name, value in read.items() if name not in machine.everywhere}
            data["state"] = dict(machine.state.variables) if reads_state else {}
        callee = plan.callees.get(step.node)
        if data is not None or (callee and callee.has_undo):
            bare = Step(step.id, step.node, Place(prefix=step.place.prefix), {})
            self._began[step.id] = bare, data, bool(callee and callee.has_undo)

    def completed(self, step: Step, output: JsonObject) -> None:
        if step.id in self._began:
            self._outputs[step.id] = output

    def unfinished(self) -> list[str]:
        """The steps with something to undo that began, and did not complete."""
        return [step_id for step_id in self._began if step_id not in self._outputs]

    def has_reached(self, step_id: str) -> bool:
        return step_id in self._began

    def completed_late(self, step_id: str, output: JsonObject) -> None:
        self._outputs[step_id] = output

    def queue(self, child_of: Callable[[str], str | None], is_undone: Callable[[str], bool]) -> deque[Undo]:
        """A child run that did not complete is undoing itself already, and is waited for first."""
        queue = deque[Undo]()
        for step_id in reversed([*self._outputs, *self.unfinished()]):
            (step, data, calls_undo), output = self._began[step_id], self._outputs.get(step_id)
            if is_undone(step_id):
                continue
            if data is not None and output is not None:
                queue.append(Undo(step, data | {"steps": data["steps"] | {step.node: output}}))
            if calls_undo and (child := child_of(step_id)):
                queue.append(Undo(step, {}, child, has_completed=output is not None))
        return queue


def go_on(machine: Machine, undoing: Undoing) -> bool:
    """For a run with nothing else to do: begin the next undo, or end the run. Says whether it did."""
    if undoing.current:
        return False
    if not undoing.queue:
        machine.end(with_failures(undoing.ending, undoing.failures))
        return True
    undo = undoing.current = undoing.queue.popleft()
    if undo.child:
        step = replace(undo.step, id=f"{undo.step.id}.{UNDO}")
        machine.wait(step, UndoChildRequest(run_id=undo.child), undo.child)
    else:
        if machine.watcher:
            machine.watcher.left(undo.step, UNDO)
        flow.begin_step(machine, machine.plan.nodes[machine.plan.undo_of(undo.step.node) or ""], undo.step.place, None)
    return True


def finish(machine: Machine, undoing: Undoing, leave: Leave) -> None:
    """An undo that fails does not stop the others."""
    undo, undoing.current = undoing.current, None
    assert undo is not None
    if machine.watcher and not undo.child:
        machine.watcher.left(leave.step, leave.port)
    # A child run may have undone some of its steps though not all, so a resume must look into it either way.
    if undo.has_completed and (leave.port == "completed" or undo.child):
        machine.state.batch.undone.append(undo.step.id)
        if not undo.child:
            machine.state.batch.reversed.append(undo.step.id)
    if leave.port not in ("completed", "skipped"):
        error = leave.output.get("error", {"code": leave.port, "message": "its time ran out"})
        undoing.failures.append(
            Cause(node_id=undo.step.node, step_id=undo.step.id, code=error["code"], message=error["message"][:300])
        )


def with_failures(ending: RunResult, failures: list[Cause]) -> RunResult:
    if not (failures and ending.error):
        return ending
    named = "; ".join(f'"{one.step_id}" ({one.message or one.code})' for one in failures[:3])
    more = f", and {len(failures) - 3:,} more" if len(failures) > 3 else ""
    message = f"{ending.error.message}. Not undone: {named}{more}"
    error = RunError(**dict(ending.error) | {"message": message, "not_undone": failures[:_MOST_NAMED]})
    return ending.model_copy(update={"error": error})
