"""How long the commands that need no server take, and how long `dev` takes to be ready."""

import statistics
import subprocess
import sys
import time
from pathlib import Path

from tests.support.deployment import LOOPPLAN

EXAMPLE = Path(__file__).parents[1] / "examples" / "release"
ROUNDS = 15


def run(services, folder):
    commands = {
        "python, importing the three libraries": [sys.executable, "-c", "import pydantic, ruamel.yaml, typer"],
        "loopplan validate": [LOOPPLAN, "validate", EXAMPLE / "release.yaml"],
        "loopplan test": [LOOPPLAN, "test", EXAMPLE / "release.test.yaml"],
        "loopplan graph": [LOOPPLAN, "graph", EXAMPLE / "release.yaml"],
        "loopplan schema": [LOOPPLAN, "schema"],
    }
    rounds = [[_seconds(command) for command in commands.values()] for _ in range(ROUNDS)]
    for index, name in enumerate(commands):
        ratios = [times[index] / times[0] for times in rounds]
        took = 1000 * statistics.median(times[index] for times in rounds)
        print(f"{name:<40} {took:>5.0f} ms  {statistics.median(ratios):.2f}x ({min(ratios):.2f}-{max(ratios):.2f})")
    first, *warm = (_until_ready(folder / "dev") for _ in range(4))
    print(f"loopplan dev is ready in {first:.1f} s on a new folder, and in {statistics.median(warm):.1f} s after that")


def _seconds(command):
    began = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - began


def _until_ready(folder):
    began = time.perf_counter()
    with subprocess.Popen([LOOPPLAN, "dev", "--data-dir", folder, "--port", "0"], stdout=subprocess.PIPE) as dev:
        assert b"ready" in dev.stdout.readline()
        took = time.perf_counter() - began
        dev.terminate()
        dev.communicate()
    return took
