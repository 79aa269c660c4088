"""The client as a distribution of its own, and as part of an editable install."""

import shutil
import sys

import pytest

from tests.shipping.test_installed import ROOT, run

pytestmark = pytest.mark.wheel


def install(folder, *arguments):
    """The interpreter of a fresh environment. It is isolated, so that PYTHONPATH cannot lend it the checkout."""
    run(sys.executable, "-m", "venv", "--without-pip", "env", cwd=folder)
    python = folder / "env/bin/python"
    pip = [sys.executable, "-I", "-m", "pip", "--python", python]
    run(*pip, "install", "--no-compile", "--constraint", ROOT / "constraints.txt", *arguments, cwd=folder)
    return python, "-I", "-B"


def test_the_client_installs_alone_and_is_small(tmp_path):
    python = install(tmp_path, shutil.copytree(ROOT / "client", tmp_path / "source"))
    run(*python, "-c", "from loopplan_client import Client, Step, Worker", cwd=tmp_path)
    [packages] = tmp_path.glob("env/lib/*/site-packages")
    assert (packages / "loopplan_client/py.typed").exists() and not (packages / "loopplan").exists()
    megabytes = sum(file.stat().st_size for file in packages.rglob("*") if file.is_file()) / 1e6
    print(f"the client and its dependencies take {megabytes:.1f} MB")
    assert megabytes < 15


def test_an_editable_install_of_the_application_has_the_client(tmp_path):
    python = install(tmp_path, "--no-deps", "--editable", ROOT)
    found = run(*python, "-c", "import loopplan, loopplan_client; print(*loopplan_client.__path__)", cwd=tmp_path)
    assert found.strip() == str(ROOT / "client/loopplan_client")
