"""The CPU time to read and compile a plan of 2,000 nodes in each syntax, against release 0.1.0 with the graph."""

import os
import statistics
import subprocess
import sys
from pathlib import Path

from ruamel.yaml import YAML

from tests.support.plans import COUNT, approval, assign, edge, expr, plan, ref, takes
from tests.support.releases import FIRST_RELEASE, extract

ROUNDS = 7
PAIRS = 999
HEADER = {"state": {"n": {"type": "integer", "required": True, "default": 0}}, "output": {"n": COUNT}}
_MEASURE = """
import sys, time
from loopplan.language.compiler import compile_plan
from loopplan.language.source import read_one
content = open(sys.argv[1], "rb").read()
began = time.process_time()
assert compile_plan(read_one(content)).plan
print(time.process_time() - began)
"""


def graph():
    """A chain in which a variable is set and then approved, over and over."""
    nodes, edges = [], []
    for i in range(PAIRS):
        nodes += assign(f"s{i}", n=expr(f"state.n + {i}")), takes(approval(f"a{i}"), n=COUNT)
        onward = edge(f"a{i}.approved > s{i + 1}") if i + 1 < PAIRS else edge(f"a{i}.approved > done", n=ref("state.n"))
        edges += edge(f"s{i}.completed > a{i}", n=ref("state.n")), onward, f"a{i}.rejected > failure"
    return plan(nodes, edges, **HEADER)


def steps():
    written = []
    for i in range(PAIRS):
        ask = {"requestApproval": {"assignee": "ana", "summary": "May we?"}, "with": {"n": "{{ state.n }}"}}
        written += {"id": f"s{i}", "setVariable": {"n": f"{{{{ state.n + {i} }}}}"}}, {"id": f"a{i}", **ask}
    written.append({"return": {"n": "{{ state.n }}"}})
    return {"apiVersion": "loop.plan/v1", "kind": "PlanVersion", **HEADER, "steps": written}


def run(services, folder):
    extract(FIRST_RELEASE, old := folder / "old")
    yaml, new = YAML(typ="safe", pure=True), Path(__file__).parents[1]
    yaml.representer.ignore_aliases = lambda _: True
    for written in (graph, steps):
        yaml.dump(written(), folder / f"{written.__name__}.yaml")
    contenders = {"graph, release 0.1.0": (old, "graph"), "graph": (new, "graph"), "steps": (new, "steps")}
    rounds = [[_seconds(code, folder / f"{name}.yaml") for code, name in contenders.values()] for _ in range(ROUNDS)]
    for index, name in enumerate(contenders):
        ratios = [times[index] / times[0] for times in rounds]
        took = 1000 * statistics.median(times[index] for times in rounds)
        print(f"{name:<24} {took:>5.0f} ms  {statistics.median(ratios):.2f}x ({min(ratios):.2f}-{max(ratios):.2f})")


def _seconds(code, file):
    env = os.environ | {"PYTHONPATH": str(code)}
    return float(subprocess.check_output([sys.executable, "-c", _MEASURE, file], cwd=code, env=env))
