"""Generated programs of steps give the same result on the kernel as on a small direct interpreter."""

import itertools
import json
import random

import pytest

from loopplan.base.shapes import Model
from loopplan.cli.offline.runner import Simulation
from tests.support.steps import outcome, simulate
from workflows.kernel.state import RunState


class Returned(Exception):
    pass


class Failed(Exception):
    stopped_branches = False

    @property
    def code(self):
        return self.args[0]


class Generator:
    """Each expression is a sum of some earlier steps' numbers, and of the loop's index."""

    def __init__(self, dice):
        self.dice, self.numbers, self.answers = dice, itertools.count(), {}

    def expression(self, readable, in_loop):
        return {
            "reads": self.dice.sample(readable, min(len(readable), 2)),
            "index": in_loop,
            "plus": self.dice.randrange(3),
        }

    def steps(self, depth, readable, in_loop=False, concurrent=False):
        return [self.step(depth, readable, in_loop, concurrent) for _ in range(self.dice.randint(1, 3))]

    def step(self, depth, readable, in_loop, concurrent):
        dice, name = self.dice, f"s{next(self.numbers)}"
        kinds = (
            ["call"] * 4
            + ["ask", "fail"]
            + ["return"] * (not concurrent)
            + ["then", "each", "both", "again"] * bool(depth)
        )
        step = {"id": name, "kind": (kind := dice.choice(kinds))}
        if kind in ("fail", "return", "then") or dice.random() < 0.2:
            step["if"] = self.expression(readable, in_loop)
        if kind == "return":
            step["value"] = self.expression(readable, in_loop)
        elif kind == "then":
            sides = [list(readable), list(readable)]
            step["then"], step["else"] = (self.steps(depth - 1, side, in_loop, concurrent) for side in sides)
            readable[:] = dict.fromkeys(sides[0] + sides[1])
        elif kind == "each":
            inner = list(readable)
            step |= {"items": dice.randrange(4), "do": self.steps(depth - 1, inner, True, True)}
            step |= {"value": self.expression(inner, True), "collect": dice.random() < 0.5, "limit": dice.randint(1, 3)}
        elif kind == "both":
            sides = [list(readable), list(readable)]
            step["branches"] = [self.steps(depth - 1, side, in_loop, True) for side in sides]
            readable[:] = dict.fromkeys(sides[0] + sides[1])
        elif kind == "again":
            step["do"] = self.steps(depth - 1, readable, True, concurrent)
            step["until"] = self.expression(readable, True)
        if kind in ("call", "ask", "each", "again") and dice.random() < 0.6:
            port = "rejected" if kind == "ask" or (kind == "again" and dice.random() < 0.3) else "failed"
            step["on"] = port, self.steps(depth - 1, list(readable), in_loop, concurrent) if depth else []
        readable += [(name, kind)] if kind in ("call", "ask", "each") else []
        return step

    def answer(self, step_id, kind):
        """The world's answer to one step, which is then also the kernel's script."""
        dice, after = self.dice, {"after": f"PT{self.dice.randrange(5)}S"}
        if kind == "ask":
            answer = {"decision": "approved" if dice.random() < 0.85 else "rejected"}
        else:
            answer = (
                {"output": {"body": {"n": dice.randrange(9)}}} if dice.random() < 0.85 else {"error": {"code": "down"}}
            )
        self.answers[step_id] = answer | after
        return answer


def in_cel(expression):
    number = {
        "call": "steps.{}.body.n",
        "ask": "1",
        "each": "size(steps.{0}.results) + steps.{0}.results.filter(r, r > 3).size()",
    }
    terms = [f"(has(steps.{name}) ? {number[kind].format(name)} : 0)" for name, kind in expression["reads"]]
    return " + ".join([*terms, *["index"] * expression["index"], str(expression["plus"])])


def written(step):
    kind, out = step["kind"], {"id": step["id"]}
    if "if" in step:
        out["if"] = f"({in_cel(step['if'])}) % {3 if kind in ('fail', 'return') else 2} == 0"
    if "on" in step:
        out["on"] = {step["on"][0]: [*map(written, step["on"][1]), {"continue": True}]}
    value = "value" in step and f"{{{{ {in_cel(step['value'])} }}}}"
    match kind:
        case "call":
            return out | {"httpRequest": {"connection": "c", "path": "/", "output": {"n": "integer"}}}
        case "ask":
            return out | {"requestApproval": {"assignee": "ana", "summary": "Well?"}}
        case "fail":
            return out | {"fail": "given_up"}
        case "return":
            return out | {"return": {"n": value}}
        case "then":
            return out | {side: list(map(written, step[side])) for side in ("then", "else")}
        case "each":
            own = {"result": value, "collectFailures": step["collect"], "maxConcurrency": step["limit"]}
            return out | own | {"forEach": list(range(step["items"])), "do": list(map(written, step["do"]))}
        case "both":
            return out | {"parallel": {f"b{i}": list(map(written, steps)) for i, steps in enumerate(step["branches"])}}
    return out | {"repeat": list(map(written, step["do"])), "until": f"({in_cel(step['until'])}) % 2 == 0", "max": 3}


class Interpreter:
    def __init__(self, answer):
        self.answer, self.is_raced = answer, False

    def number(self, expression, seen):
        return (
            sum(seen.get(name, 0) for name, _ in expression["reads"])
            + expression["plus"]
            + seen["index"] * expression["index"]
        )

    def run(self, steps, seen, prefix):
        for step in steps:
            kind = step["kind"]
            holds = "if" not in step or self.number(step["if"], seen) % (3 if kind in ("fail", "return") else 2) == 0
            if kind == "then":
                self.run(step["then" if holds else "else"], seen, prefix)
            elif holds:
                try:
                    self.act(step, seen, prefix)
                except Failed as failure:
                    if "on" not in step or (failure.code == "rejected") != (step["on"][0] == "rejected"):
                        raise
                    # How far the other branches had come depends on the clock too.
                    self.is_raced |= failure.stopped_branches
                    self.run(step["on"][1], seen, prefix)

    def act(self, step, seen, prefix):
        name = step["id"]
        match step["kind"]:
            case "call" | "ask" as kind:
                answer = self.answer(prefix + name, kind)
                if "error" in answer or answer.get("decision") == "rejected":
                    raise Failed("down" if "error" in answer else "rejected")
                seen[name] = answer["output"]["body"]["n"] if kind == "call" else 1
            case "fail":
                raise Failed("given_up")
            case "return":
                raise Returned({"n": self.number(step["value"], seen)})
            case "each":
                results, codes = [], []
                for index in range(step["items"]):
                    try:
                        self.run(step["do"], own := seen | {"index": index}, f"{prefix}{name}.{index}.")
                        results.append(self.number(step["value"], own))
                    except Failed as failure:
                        codes.append(failure.code)
                if "rejected" in codes or (codes and not step["collect"]):
                    raise Failed("rejected" if "rejected" in codes else codes[0])
                seen[name] = len(results) + sum(result > 3 for result in results)
            case "both":
                codes = []
                for steps in step["branches"]:
                    try:
                        self.run(steps, seen, prefix)
                    except Failed as failure:
                        codes.append(failure.code)
                # The first branch to fail ends the step, and this interpreter has no clock to say which that is.
                self.is_raced |= len(set(codes)) > 1
                if codes:
                    failure = Failed(codes[0])
                    failure.stopped_branches = True
                    raise failure
            case "again":
                own = {}
                try:
                    for index in range(3):
                        self.run(step["do"], own := seen | {"index": index}, f"{prefix}{name}.{index}.")
                        if self.number(step["until"], own) % 2 == 0:
                            return
                finally:
                    seen.update(own | {"index": seen["index"]})
                raise Failed("loop.exhausted")
        return


def program(seed):
    """A plan, the answers that its steps get, and the result that it must have."""
    for attempt in itertools.count():
        generator, readable = Generator(random.Random(f"{seed} {attempt}")), []
        steps = generator.steps(3, readable) + generator.steps(2, readable)
        steps.append({"id": "last", "kind": "return", "value": generator.expression(readable, False)})
        interpreter = Interpreter(generator.answer)
        try:
            interpreter.run(steps, {"index": 0}, "")
        except (Returned, Failed) as ending:
            if not interpreter.is_raced:
                return f"steps: {json.dumps(list(map(written, steps)))}", generator.answers, ending.args[0]
    raise AssertionError


@pytest.mark.parametrize("first_seed", range(0, 300, 50))
def test_the_kernel_agrees_with_a_direct_interpreter(first_seed):
    for seed in range(first_seed, first_seed + 50):
        plan, answers, expected = program(seed)
        run = simulate(plan, answers)
        assert outcome(run) == expected, f"seed {seed}"
        state = run.kernel.state
        assert not (state.frames or state.waiting), f"seed {seed}"


class Saved(Model):
    state: RunState


def test_the_kernels_state_survives_being_stored_before_every_input(monkeypatch):
    next_input = Simulation._next_input

    def from_stored_state(simulation):
        state = simulation.kernel.state
        copy = Saved.from_stored(Saved(state=state).model_dump_json()).state
        assert copy == state
        copy.variables = state.variables
        simulation.kernel.skip_to_end(copy)
        return next_input(simulation)

    monkeypatch.setattr(Simulation, "_next_input", from_stored_state)
    for seed in range(60):
        plan, answers, expected = program(seed)
        assert outcome(simulate(plan, answers)) == expected, f"seed {seed}"


def test_the_programs_end_in_every_way():
    endings = {expected if isinstance(expected, str) else "output" for _, _, expected in map(program, range(300))}
    assert endings == {"output", "down", "rejected", "given_up", "loop.exhausted"}
