"""The code of an earlier release, from the git history."""

import io
import subprocess
import tarfile
from pathlib import Path

FIRST_RELEASE = "f5f0c78"


def extract(commit, folder):
    archive = subprocess.run(["git", "archive", commit], cwd=Path(__file__).parents[2], capture_output=True, check=True)
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
