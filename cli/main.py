"""The `loopplan` entry point."""

import atexit
import gc
import importlib
import io
import pkgutil
import sys

import cli.commands
from cli.app import app
from cli.output import say, say_json
from loopplan.errors import Refused


def main() -> None:
    # Importing makes a great many objects that all stay, and collecting among them is a fifth of a short command.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    for module in pkgutil.iter_modules(cli.commands.__path__, "cli.commands."):
        importlib.import_module(module.name)
    try:
        app()
    except Refused as refusal:
        if "--json" in sys.argv:
            say_json(refusal.body())
        say(f"error {refusal.code}: {refusal.message}", error=True)
        sys.exit(1)
