"""CONTRIBUTING's recipe for a new type of node, followed on a copy of the source."""

import json
import shutil
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from tests.support.deployment import loopplan
from tests.support.plans import TEXT, Team, edge, node, plan, ref

ROOT = Path(__file__).parents[2]
SHOUTING = plan(
    [node("loud", "shout", {"text": "hello {{ plan.input.name }}"})],
    [edge("loud.completed > done", text=ref("output.text"))],
    input={"name": TEXT},
    output={"text": TEXT},
)


@pytest.fixture
def env(tmp_path):
    source = tmp_path / "source"
    for package in ("activities", "api", "loopplan", "workflows"):
        shutil.copytree(ROOT / package, source / package)
    blocks = [one.content for one in MarkdownIt().parse((ROOT / "CONTRIBUTING.md").read_text()) if one.info == "python"]
    assert len(blocks) == 3
    for block in blocks:
        (source / block.splitlines()[0].removeprefix("# ")).write_text(block)
    registry = source / "loopplan/language/steps/registry.py"
    registry.write_text(registry.read_text().replace("_TYPES = (\n", '_TYPES = (\n    "shout",\n'))
    return {"PYTHONPATH": str(source)}


def test_three_files_and_one_line_make_a_step_that_runs(env, deploy):
    team = Team(deploy(env).start().new_tenant())
    assert team.ended(team.start(SHOUTING, input={"name": "ana"}))["output"] == {"text": "HELLO ANA"}


def test_the_new_step_can_be_tested_offline(env, tmp_path):
    case = {"name": "shouts", "input": {"name": "ana"}, "steps": {"loud": {"output": {"text": "HI"}}}}
    test = {"kind": "PlanTest", "plan": "p.json"}
    (tmp_path / "p.json").write_text(json.dumps(SHOUTING))
    (tmp_path / "p.test.json").write_text(json.dumps(test | {"cases": [case | {"expect": {"output": {"text": "HI"}}}]}))
    assert "1 passed, 0 failed" in loopplan("test", tmp_path / "p.test.json", env=env).stdout
