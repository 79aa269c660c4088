import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def make(folder, interpreters, *words):
    """Run make with nothing on PATH but interpreters that claim these minor versions."""
    for name, minor in interpreters.items():
        claim = f"import sys; sys.version_info = (3, {minor}, 0)"
        (folder / name).write_text(f'#!/bin/sh\nexec {sys.executable} -c "{claim}; $2"\n')
        (folder / name).chmod(0o700)
    for name in ("Makefile", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, folder)
    command = [shutil.which("make"), "install", *words]
    return subprocess.run(command, cwd=folder, env={"PATH": str(folder)}, capture_output=True, text=True)


def test_make_passes_over_a_python_that_is_too_new(tmp_path):
    assert "python3.14 -m venv" in make(tmp_path, {"python3": 15, "python3.14": 14}, "--dry-run").stdout


@pytest.mark.parametrize("words", [[], ["PYTHON=python3"]])
def test_with_no_usable_python_make_names_the_range_that_the_package_declares(tmp_path, words):
    done = make(tmp_path, {"python3": 15}, *words)
    assert done.returncode != 0 and "Python 3.11 to 3.14" in done.stderr
    assert tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["requires-python"] == ">=3.11,<3.15"
