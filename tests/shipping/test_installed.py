"""The product as a stranger gets it: in an environment of its own, away from the checkout."""

import os
import re
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import httpx
import pytest

from loopplan.cli.stack.daemon import Daemon, free_port
from tests.support.deployment import eventually

pytestmark = pytest.mark.wheel

ROOT = Path(__file__).parents[2]


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wheel(folder):
    """Built from what Docker's build is given, so that a file which .dockerignore keeps out is missed here too."""
    source = folder / "source"
    source.mkdir()
    for name in re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE):
        (partial(shutil.copytree, symlinks=True) if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / name)
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", source, cwd=folder)
    shutil.rmtree(source)
    return next(folder.glob("*.whl"))


def git_url(folder):
    """A repository of its own, so that what is tried is the working tree and not the last commit."""
    run("git", "init", "--bare", ".", cwd=folder)
    git = ["git", "--git-dir", folder, "--work-tree", ROOT, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    run(*git, "add", "--all", cwd=ROOT)
    run(*git, "commit", "--no-gpg-sign", "--message", "Snapshot", cwd=ROOT)
    return f"git+{folder.as_uri()}"


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    folder = tmp_path_factory.mktemp("environment")
    run(os.environ.get("WHEEL_PYTHON", sys.executable), "-m", "venv", ".", cwd=folder)
    yield folder
    shutil.rmtree(folder)


@pytest.fixture(scope="module", params=[wheel, git_url])
def installed(request, environment, tmp_path_factory):
    folder, pip = tmp_path_factory.mktemp("package"), environment / "bin/pip"
    run(pip, "install", "--no-compile", "--constraint", ROOT / "constraints.txt", request.param(folder), cwd=folder)
    if request.param is wheel:
        # As in the image, which leaves out what only the installing of Temporal and MongoDB needs.
        run(pip, "uninstall", "--yes", "py-rattler", cwd=folder)
    yield environment / "bin/loopplan"
    run(pip, "uninstall", "--yes", "loopplan", cwd=folder)


def test_the_demo_runs(installed, tmp_path):
    told = run(installed, "demo", "--no-model", cwd=tmp_path)
    assert "ana approves: applied" in told and "Everything has been stopped" in told


def test_the_starter_passes_its_own_test(installed, tmp_path):
    run(installed, "init", cwd=tmp_path)
    assert "passed, 0 failed" in run(installed, "test", ".", cwd=tmp_path)


def test_the_client_comes_with_the_application(installed, environment, tmp_path):
    script = "import loopplan_client; loopplan_client.Worker; print(loopplan_client.__path__[0])"
    package = Path(run(environment / "bin/python", "-I", "-c", script, cwd=tmp_path).strip())
    assert package.is_relative_to(environment) and (package / "py.typed").exists()


def test_the_console_has_its_files(installed, environment, deploy, request):
    [console] = environment.glob("lib/*/site-packages/api/console")
    assert files_in(console) == files_in(ROOT / "api/console")

    deployment, port = deploy(), free_port()
    api = Daemon("installed", deployment.folder)
    api.start([installed, "serve", "--port", str(port)], deployment.env)
    request.addfinalizer(api.stop)
    eventually(lambda: "loopplan API" in api.log.read_text(), 120)
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", follow_redirects=True, timeout=60) as browser:
        page = browser.get("/", headers={"Accept": "text/html"})
        linked = re.findall(r'(?:href|src)="(/[^"]+\.(?:css|js)[^"]*)"', page.text)
        assert linked and all(browser.get(link).status_code == 200 for link in linked)


def files_in(folder):
    return {path.relative_to(folder) for path in folder.rglob("*.*") if path.suffix != ".pyc"}
