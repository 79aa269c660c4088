"""The `loopplan` entry point."""

import atexit
import gc
import importlib
import io
import os
import pkgutil
import sys

import cli.commands
from cli.app import app
from cli.output import say, say_json
from loopplan.errors import Refused


def main() -> None:
    # Importing makes a great many objects that all stay, and collecting among them is a fifth of a short command.
    gc.set_threshold(50_000)
    # Looking through every installed package for pydantic plug-ins is slow, and none is wanted.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    for module in pkgutil.iter_modules(cli.commands.__path__, "cli.commands."):
        importlib.import_module(module.name)
    # Typer prepares every command that it has, which for a short one takes longer than its work.
    commands = {one.name or getattr(one.callback, "__name__", ""): one for one in app.registered_commands}
    if chosen := commands.get("".join(sys.argv[1:2])):
        app.registered_commands, app.registered_groups = [chosen], []
    try:
        app()
    except Refused as refusal:
        if "--json" in sys.argv:
            say_json(refusal.body())
        say(f"error {refusal.code}: {refusal.message}", error=True)
        sys.exit(1)
