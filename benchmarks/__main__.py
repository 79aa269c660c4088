"""`make bench`, or for some sections only, `make bench ARGS="runs growth"`."""

import importlib
import os
import platform
import sys
import tempfile
from pathlib import Path

import psutil

from loopplan.cli.stack.servers import running_services

SECTIONS = [
    "counts",
    "runs",
    "models",
    "resume",
    "syntaxes",
    "state",
    "dialogue",
    "runtime",
    "doors",
    "growth",
    "compiling",
    "startup",
    "routes",
    "pages",
    "parked",
    "neighbour",
    "steady",
]

chosen = sys.argv[1:] or SECTIONS
if unknown := set(chosen) - set(SECTIONS):
    sys.exit(f"no section {', '.join(unknown)}; there are {', '.join(SECTIONS)}")
memory = psutil.virtual_memory().total / 2**30
print(f"{os.cpu_count()} cores, {memory:.0f} GiB, {platform.machine()}, Python {platform.python_version()}")
for section in chosen:
    print(f"\n== {section}", flush=True)
    # Fresh services, so that no section is slowed by what another has left in them.
    with tempfile.TemporaryDirectory() as name, running_services(Path(name) / "services") as services:
        Path(name).chmod(0o711)
        importlib.import_module(f"benchmarks.{section}").run(services, Path(name))
