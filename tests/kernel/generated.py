"""Seeded plans of every shape of control flow, each with a script of answers."""

import random

from loopplan.cli.offline.cases import PlanTestCase
from tests.support.plans import (
    COUNT,
    TEXT,
    approval,
    assign,
    callback,
    edge,
    expr,
    literal,
    message,
    node,
    plan,
    ref,
    takes,
    wait,
)


class Generator:
    """Builds blocks. A block has one way in, and any number of loose ports that its maker must route."""

    def __init__(self, seed, timers=True):
        self.random, self.timers = random.Random(seed), timers
        self.nodes, self.edges, self.script = [], [], {}
        first, loose = self.sequence(3, [])
        self.route(loose, "done", n=ref("state.n"))
        self.nodes.sort(key=lambda written: written["id"] != first)
        self.plan = plan(self.nodes, self.edges, state={"n": COUNT | {"default": 0}}, output={"n": COUNT})
        self.plan["graph"]["entry"]["input"] = {"tag": literal("start")}
        self.case = PlanTestCase.model_validate(
            {"name": "generated", "steps": self.script, "expect": {"status": "running"}}
        )

    def add(self, make, *arguments, **more):
        name = f"n{len(self.nodes)}"
        self.nodes.append(takes(make(name, *arguments, **more), tag=TEXT))
        return name

    def route(self, ports, target, **bindings):
        for port in ports:
            tag = (
                {"tag": literal(self.random.choice("ab"))}
                if not (bindings or target.endswith((".fail", "failure")))
                else {}
            )
            self.edges.append(edge(f"{port} > {target}", **bindings, **tag))

    def sequence(self, depth, exits):
        first, loose = self.block(depth, exits)
        while loose and self.random.random() < 0.45:
            following, later = self.block(depth, exits)
            self.route(loose, following)
            loose = later
        return first, loose

    def block(self, depth, exits):
        kinds = [self.approval, self.callback, self.message, self.count, *([self.wait] if self.timers else [])]
        if depth:
            kinds += [self.condition, self.parallel, self.fan_out, self.loop] * 2
        first, loose = self.random.choice(kinds)(depth - 1, exits)
        # Some ports jump: out of the branch to its join, or to the next pass of a loop around them.
        while len(loose) > 1 and self.random.random() < 0.5:
            self.route([loose.pop()], self.random.choice([*exits, *exits, *exits, "failure"]))
        return first, loose

    def answer(self, name, *choices):
        if self.random.random() < 0.95:
            self.script[name] = self.random.choice(choices) | {"after": f"PT{self.random.randint(0, 9)}M"}

    def approval(self, *_):
        name = self.add(approval, summary="{{ input.tag }} at {{ state.n }}")
        self.answer(name, {"decision": "approved"}, {"decision": "rejected"})
        return name, [f"{name}.approved", f"{name}.rejected"]

    def callback(self, *_):
        name = self.add(callback)
        self.answer(name, {"output": {"result": "fine"}}, {"error": {"code": "no"}})
        return name, [f"{name}.completed", f"{name}.failed"]

    def message(self, *_):
        return (name := self.add(message, "{{ input.tag }} at {{ state.n }}")), [f"{name}.completed"]

    def count(self, *_):
        return (name := self.add(assign, n=expr("state.n + 1"))), [f"{name}.completed"]

    def wait(self, *_):
        name = self.add(wait, f"PT{self.random.randint(0, 9)}M", timeout="PT6M")
        return name, [f"{name}.completed", f"{name}.timed_out"]

    def condition(self, depth, exits):
        test = self.random.choice(["state.n % 2 == 0", "input.tag == 'a'", "6 / (state.n % 3) > 3"])
        name = self.add(node, "condition", {"cases": [{"port": "yes", "when": test}]})
        inner, loose = self.sequence(depth, exits)
        self.route([f"{name}.yes"], inner)
        return name, [*loose, f"{name}.default", f"{name}.failed"]

    def branches(self, depth, kind, config, ports, most):
        mode = self.random.choice([{"mode": "all"}, {"mode": "any"}, {"mode": "count", "count": most}])
        distinct = {"distinctBy": "tag"} if self.random.random() < 0.2 else {}
        join = self.add(node, "join", mode | distinct)
        name = self.add(node, kind, config | {"join": join})
        for port in ports:
            inner, loose = self.sequence(depth, [join, f"{join}.fail"])
            self.route([f"{name}.{port}"], inner)
            self.route(loose, join)
        return name, [f"{join}.completed", f"{join}.failed"]

    def parallel(self, depth, _):
        ports = ["a", "b", "c"][: self.random.randint(1, 3)]
        return self.branches(depth, "parallel", {"branches": ports}, ports, min(2, len(ports)))

    def fan_out(self, depth, _):
        config = {"items": literal([0] * self.random.randint(0, 3)), "maxConcurrency": self.random.randint(1, 3)}
        return self.branches(depth, "fan_out", config, ["item"], 2)

    def loop(self, depth, exits):
        name = self.add(node, "loop", {"maxIterations": self.random.randint(1, 3), "while": "state.n < 9"})
        inner, loose = self.sequence(depth, [*exits, f"{name}.next"])
        self.route([f"{name}.body"], inner)
        leaving = [loose.pop()] if len(loose) > 1 else []
        self.route(loose, f"{name}.next")
        return name, [f"{name}.exhausted", f"{name}.completed", *leaving]
