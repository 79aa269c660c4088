"""Runs a PlanTest's cases, and says what differed from what they expect."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from loopplan.base import jsontext
from loopplan.base.errors import ApiError
from loopplan.cli.offline import files
from loopplan.cli.offline.cases import ExpectedStep, PlanTest, PlanTestCase
from loopplan.cli.offline.simulation import BadScript, Seen, Simulation
from loopplan.language.diagnostics import suggest
from loopplan.language.plan import Plan
from loopplan.language.times import format_duration, parse_until
from loopplan.model.directory import Listed
from loopplan.services.runs.lookups import Directory
from workflows.kernel.machine import Program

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
    program = Program(files.one_plan(folder / test.plan))
    directory = _directory(test, folder)
    results, reached = [], set()
    for case in test.cases:
        problems, path = list(_unknown_steps(program.plan, case)), []
        try:
            simulation = Simulation(program, case, directory)
            simulation.run()
            reached |= simulation.ports
            problems += _differences(case, simulation)
            path = [
                _told(step_id, seen, simulation) for step_id, seen in list(simulation.steps.items())[-_STEPS_SHOWN:]
            ]
        except BadScript as error:
            problems.append(str(error))
        results.append(CaseResult(case.name, problems, path))
    nodes, routes = program.plan.nodes, program.plan.routes
    ports = [(node, port) for node in routes for port in routes[node] if not nodes[node].cannot_fire(port)]
    return TestResult(results, len(ports), [f"{node}.{port}" for node, port in ports if (node, port) not in reached])


def _directory(test: PlanTest, folder: Path) -> Directory | None:
    if test.directory is None:
        return None
    paths = [test.directory] if isinstance(test.directory, str) else test.directory
    found = files.read_documents(folder / path for path in paths)
    listed = [d for d in found if d.kind in ("Member", "Scope", "Agent") or not d.source.readable]
    files.FileChecker(listed)
    if not files.report(listed):
        raise ApiError(422, "file.invalid", "the test's directory has mistakes")
    return Directory(document.parsed for document in listed if isinstance(document.parsed, Listed))


def _unknown_steps(plan: Plan, case: PlanTestCase) -> Iterator[str]:
    """A mistyped id would otherwise read as a step that never answers, or that never ran."""
    for step_id in [*case.steps, *case.expect.steps]:
        for part in step_id.split("."):
            if part not in plan.nodes and not part.isdigit():
                yield f'the plan has no node "{part}": {suggest(part, plan.nodes, "nodes")}'


def _differences(case: PlanTestCase, simulation: Simulation) -> Iterator[str]:
    expect, state = case.expect, simulation.kernel.state
    ending = state.ending
    yield from _compare("status", expect.status, ending.status if ending else "running")
    yield from _compare("code", expect.code, ending.error.code if ending and ending.error else None)
    yield from _compare("reply", expect.reply, ending.reply.text if ending and ending.reply else None)
    yield from _compare("output", expect.output, ending.output if ending else None)
    for name, value in (expect.state or {}).items():
        yield from _compare(f"state.{name}", value, state.variables.get(name))
    for step_id, expected in expect.steps.items():
        seen = simulation.steps.get(step_id)
        if isinstance(expected, str):
            yield from _compare(step_id, expected, seen.status if seen else "never")
        elif seen is None:
            yield f"{step_id}: expected it to run, but it never did"
        else:
            yield from _step_differences(step_id, expected, seen, simulation)


def _step_differences(step_id: str, expected: ExpectedStep, seen: Seen, simulation: Simulation) -> Iterator[str]:
    for key in ("port", "input", "text"):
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


def _told(step_id: str, seen: Seen, simulation: Simulation) -> str:
    elapsed = seen.at - simulation.began
    return f"{step_id} -> {seen.port or seen.status}" + (f" (after {elapsed})" if elapsed else "")
