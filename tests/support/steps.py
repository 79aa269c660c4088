"""Short ways to write a plan as a list of steps, and to run it offline."""

import textwrap

from loopplan.cli.offline.cases import PlanTestCase
from loopplan.cli.offline.runner import Simulation
from loopplan.language.compiler import compile_plan
from loopplan.language.source import read_one
from workflows.kernel.machine import load_program

HEAD = "apiVersion: loop.plan/v1\nkind: PlanVersion\n"


def source(text):
    return HEAD + textwrap.dedent(text).lstrip("\n")


def compile_steps(text):
    return compile_plan(read_one(source(text).encode()))


def simulate(text, answers=None, on_commit=lambda _: None, /, **plan_input):
    """The plan goes through its stored form, as it does in a real run."""
    compiled = compile_steps(text)
    assert compiled.plan, compiled.diagnostics
    case = {"name": "case", "input": plan_input, "steps": answers or {}, "expect": {"status": "running"}}
    simulation = Simulation(load_program(compiled.plan.text()), PlanTestCase.model_validate(case), on_commit=on_commit)
    simulation.run()
    return simulation


def outcome(simulation):
    """The run's output, its error's code, or None if it is still waiting."""
    ending = simulation.kernel.state.ending
    return ending and (ending.error.code if ending.error else ending.output)
