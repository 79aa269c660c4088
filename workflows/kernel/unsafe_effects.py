"""Finds the unsafe effects of earlier executions that a resumed run would repeat, or can no longer reuse.

An effect that can no longer be reused is as much of a danger as one that is about to be repeated. Its step may only
have been renamed or moved, and then the run is about to do it again under another id.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from loopplan.language.plan import Plan
from loopplan.model.messages import StepOpened
from loopplan.model.past_steps import reopening_of
from workflows.kernel.machine import Machine, RunFailed
from workflows.kernel.state import Leave, Replay

FORCE_REQUIRED = "run.force_required"
_WAYS_OUT_OF_A_FRAME = ("completed", "failed", "rejected", "timed_out", "exhausted")
_MOST_NAMED = 10


def force_required(step_ids: list[str]) -> RunFailed:
    more = f" and {len(step_ids) - _MOST_NAMED:,} more" if len(step_ids) > _MOST_NAMED else ""
    return RunFailed(
        FORCE_REQUIRED,
        f"these steps have acted, or may have, and their results cannot be reused: {', '.join(step_ids[:_MOST_NAMED])}"
        f"{more}. Check what they did, and then have an admin use `force`",
    )


def unaccounted_for(machine: Machine, replay: Replay, opened: Mapping[str, StepOpened | None]) -> list[str]:
    """`opened` are the steps that are about to be opened. One that may safely be opened again stops being unsafe."""
    for step_id, step in opened.items():
        if step and (allowed := replay.unsafe.get(step_id)) and allowed == reopening_of(step):
            del replay.unsafe[step_id]
    ahead = _Ahead(machine)
    return [step_id for step_id in replay.unsafe if opened.get(step_id) or not ahead.includes(step_id)]


class _Ahead:
    """The steps that the run may still reach, judged by its routes and whatever their tests turn out to be."""

    def __init__(self, machine: Machine) -> None:
        self._plan, self._state = machine.plan, machine.state
        self._reachable: dict[str, set[str]] = {}
        self._threads: dict[str, set[str]] = defaultdict(set)
        """By the prefix of an item or a pass: the nodes at which threads inside it stand."""
        tasks = (*self._state.agenda, *(task for frame in self._state.frames.values() for task in frame.queue))
        places = [(waiting.step.place.prefix, waiting.step.node) for waiting in self._state.waiting.values()]
        for prefix, node in {
            *places,
            *((task.place.prefix, task.step.node) for task in tasks if isinstance(task, Leave)),
        }:
            parts = prefix.split(".")
            for end in range(0, len(parts), 2):
                self._threads["".join(f"{part}." for part in parts[:end])].add(node)

    def includes(self, step_id: str) -> bool:
        *loops, node = step_id.split(".")
        if step_id in self._state.waiting:
            return True
        if node not in self._plan.nodes:
            return False
        if self._plan.steps and self._plan.steps[node].inside != (loops[-2] if loops else None):
            return False
        prefix = ""
        for name, index in zip(loops[::2], map(int, loops[1::2]), strict=True):
            if (frame := self._state.frames.get(prefix + name)) is None:
                return name in self._from(prefix)
            if index >= frame.started:
                return index < len(frame.items) or self._plan.nodes[name].type in ("loop", "repeat")
            prefix += f"{name}.{index}."
        return node in self._from(prefix)

    def _from(self, prefix: str) -> set[str]:
        if prefix not in self._reachable:
            self._reachable[prefix] = set(_nodes_after(self._plan, self._threads.get(prefix, ())))
        return self._reachable[prefix]


def _nodes_after(plan: Plan, starts: Iterable[str]) -> Iterator[str]:
    """Within one pass or item: from the end of a body, the way leads out of its loop and not round it again."""
    seen: set[tuple[str, bool]] = set()
    routes = [route for node in starts for route in plan.routes[node].values()]
    while routes:
        route = routes.pop()
        if (route.node, is_leaving := route.port == "next") not in seen:
            seen.add((route.node, is_leaving))
            onward = plan.routes[route.node].items()
            routes += (one for port, one in onward if port in _WAYS_OUT_OF_A_FRAME or not is_leaving)
            if not is_leaving:
                yield route.node
