"""The manual's examples work, its links lead somewhere, and it names every command, route and code."""

import ast
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import typer

from loopplan.cli.app import app
from loopplan.cli.main import load_commands
from tests.support import source
from tests.support.deployment import LOOPPLAN, loopplan, ok
from tests.support.steps import compile_steps

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/**/*.md")])
MANUAL = "\n".join(page.read_text() for page in PAGES)


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def test_every_yaml_document_is_sound(tmp_path):
    for name in ("expense.yaml", "team.yaml"):
        shutil.copy(ROOT / "loopplan/cli/offline/starter" / name, tmp_path)
    for page in PAGES:
        for number, block in enumerate(blocks(page.read_text(), "yaml")):
            if re.search(r"^kind:", block, re.MULTILINE):
                named = re.match(r"# (\S+\.yaml)\n", block)
                (tmp_path / (named[1] if named else f"{page.parent.name}-{page.stem}-{number}.yaml")).write_text(block)
    assert len(list(tmp_path.iterdir())) > 8
    diagnostics = json.loads(loopplan("validate", tmp_path, "--json").stdout)["diagnostics"]
    # A page need not define every member, scope and connection that its examples name.
    assert [found for found in diagnostics if (found["severity"], found["code"]) != ("warning", "name.unknown")] == []
    assert loopplan("test", tmp_path).returncode == 0


def test_every_fragment_of_a_list_of_steps_compiles():
    head = "input: {item: string, amount: number, skus: [string]}\nsteps:\n"
    earlier = "- {id: approve, if: input.amount > 1, requestApproval: {assignee: ana, summary: Well}}\n"
    fragments = [block for block in blocks((ROOT / "docs/steps.md").read_text(), "yaml") if "kind:" not in block]
    assert len(fragments) > 5
    for fragment in fragments:
        assert compile_steps(head + earlier * ("id: approve" not in fragment) + fragment).diagnostics == [], fragment


def test_the_tutorial_prints_what_it_says(admin, tmp_path):
    lines = "".join(blocks((ROOT / "docs/tutorial.md").read_text(), "console")).splitlines()
    script = "\n".join(line[2:] for line in lines if line.startswith("$ "))
    env = {"PATH": f"{LOOPPLAN.parent}:{os.environ['PATH']}", "LOOPPLAN_URL": admin.url, "LOOPPLAN_API_KEY": admin.key}
    done = subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=env, capture_output=True, text=True, timeout=180)
    assert done.returncode == 0, done.stderr
    printed = iter(done.stdout.splitlines())
    assert [line for line in lines if not line.startswith("$ ") and line not in printed] == []


def test_the_tutorial_shows_the_plan_that_init_writes():
    [shown] = blocks((ROOT / "docs/tutorial.md").read_text(), "yaml")
    assert (ROOT / "loopplan/cli/offline/starter/expense.yaml").read_text().partition("\n")[2] == shown


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def command_names(command, name):
    if not hasattr(command, "commands"):
        yield name
    for word, below in getattr(command, "commands", {}).items():
        yield from command_names(below, f"{name} {word}")


def test_every_command_is_listed():
    listed = (ROOT / "docs/commands.md").read_text()
    load_commands()
    commands = list(command_names(typer.main.get_command(app), "loopplan"))
    assert len(commands) > 25
    assert [command for command in commands if command not in listed] == []


def test_every_route_is_in_the_manual(admin):
    def shape(text):
        return re.sub(r"\{\w+\}", "{}", text)

    manual = shape(MANUAL)
    assert [path for path in ok(admin.get("/openapi.json"))["paths"] if shape(path) not in manual] == []


def test_every_error_code_is_in_the_manual():
    codes = set()
    for call in source.nodes(ast.Call):
        if (name := getattr(call.func, "id", "")) in ("ApiError", "Failure", "RunError", "StepFailed", "CompileError"):
            given = [*call.args[: 2 if name == "ApiError" else 1], *(k.value for k in call.keywords if k.arg == "code")]
            codes.update(a.value for a in given if isinstance(a, ast.Constant) and isinstance(a.value, str))
    assert len(codes) > 80
    assert sorted(code for code in codes if f"`{code}`" not in MANUAL) == []
