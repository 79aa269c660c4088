"""What holds for every plan that compiles, whatever the order of its inputs."""

import random
from collections import Counter

import pytest
from pydantic import TypeAdapter

from loopplan.base import jsontext
from loopplan.cli.offline.runner import Simulation
from loopplan.language.compiler import compile_plan
from loopplan.language.source import Source
from tests.kernel.generated import Generator
from tests.support.deployment import ok
from tests.support.plans import Team
from workflows.kernel import kernel
from workflows.kernel.machine import Program
from workflows.kernel.state import RunState

STATE = TypeAdapter(RunState)


def simulate(written, case, simulation=Simulation):
    result = compile_plan(Source(written))
    if not result.plan:
        return None, result.diagnostics
    commits = []
    run = simulation(Program(result.plan), case, on_commit=commits.append)
    run.run()
    return run, commits


def course(commits):
    return [(event.type, event.step_id, event.port) for commit in commits for event in commit.events]


def check(run, commits):
    state, events = run.kernel.state, [event for commit in commits for event in commit.events]
    began = Counter(e.step_id for e in events if e.type == "step.started")
    closed = Counter(e.step_id for e in events if e.type in ("step.completed", "step.fenced"))
    assert max([1, *began.values(), *closed.values()]) == 1
    assert set(began) - set(closed) == {*state.waiting, *state.frames}
    assert not {"binding.failed", "value.invalid", "output.invalid"} & {event.code for event in events}
    recorded = {o.step_id for commit in commits for o in commit.opened if o.request.kind in ("approval", "callback")}
    assert recorded - {closing.step_id for commit in commits for closing in commit.closed} == set(state.waiting)
    if state.ending:
        assert not (state.waiting or state.frames or state.agenda or state.jobs or run.kernel.next_timer())
        assert [event.type for event in events if event.type.startswith("run.")] == [events[-1].type]
        output = jsontext.size(state.ending.output) if state.ending.output else 0
        assert state.held == len("{}") + jsontext.size(state.variables["n"]) + output
    else:
        assert state.waiting
    return state.ending.status if state.ending else "running"


def test_a_generated_plan_compiles_and_then_ends_or_waits_with_nothing_left_open():
    outcomes = Counter()
    for seed in range(400):
        generated = Generator(seed)
        run, commits = simulate(generated.plan, generated.case)
        assert run, (seed, commits)
        outcomes[check(run, commits)] += 1
    assert min(outcomes[status] for status in ("succeeded", "failed", "running")) >= 10, outcomes


def test_a_plan_that_still_compiles_with_an_edge_led_anywhere_else_is_sound_too():
    survivors = 0
    for seed in range(600):
        generated, dice = Generator(seed), random.Random(seed)
        if len(generated.nodes) < 25:
            moved, model = dice.choice(generated.edges), dice.choice(generated.edges)
            moved.update(target=model["target"], bindings=model["bindings"])
            run, commits = simulate(generated.plan, generated.case)
            if run:
                check(run, commits)
                survivors += 1
    assert survivors >= 50


class Forgetful(Simulation):
    """Continues as new after every commit."""

    def _commit(self, commit):
        super()._commit(commit)
        machine = self.kernel._machine
        state = STATE.validate_json(STATE.dump_json(self.kernel.state))
        self.kernel = kernel.Kernel(Program(machine.plan), machine.facts, {}, state, self)


@pytest.mark.parametrize("effort", [3, kernel.EFFORT_PER_COMMIT])
def test_a_run_takes_the_same_course_however_often_its_state_is_carried_over(monkeypatch, effort):
    monkeypatch.setattr(kernel, "EFFORT_PER_COMMIT", effort)
    for seed in range(60):
        generated = Generator(seed)
        plain, carried = (simulate(generated.plan, generated.case, kind) for kind in (Simulation, Forgetful))
        assert course(carried[1]) == course(plain[1]), seed
        check(*carried)


def test_a_sample_takes_the_same_path_on_temporal_as_offline(admin):
    team, compared = Team(admin), 0
    for seed in range(1000, 1200):
        generated = Generator(seed, timers=False)
        run, commits = simulate(generated.plan, generated.case)
        offline = course(commits)
        answered = [(index, step) for index, (kind, step, _) in enumerate(offline) if kind == "answer.applied"]
        if not (run.kernel.state.ending and 3 <= len(answered) <= 12):
            continue
        real = team.start(generated.plan, f"p{seed}")
        for before, step in answered:
            # Offline, an answer comes once the run has done all that it can without one.
            ok(admin.get(f"/api/runs/{real}/events", params={"cursor": before, "wait": 60}))
            script = generated.script[step.rpartition(".")[2]]
            if "decision" in script:
                ok(team.decide(real, step, script["decision"]))
            else:
                ok(team.call_back(real, step, **{key: script[key] for key in script if key != "after"}))
        assert team.ended(real)["output"] == run.kernel.state.ending.output
        assert [(e["type"], e["stepId"], e["port"]) for e in team.events(real)[1:]] == offline, seed
        if (compared := compared + 1) == 15:
            return
    raise AssertionError("too few of the generated plans were fit to compare")
