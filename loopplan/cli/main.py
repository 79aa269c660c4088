"""The `loopplan` entry point."""

import atexit
import gc
import importlib
import io
import os
import sys

from loopplan.base.errors import ApiError
from loopplan.cli.app import app
from loopplan.cli.output import say, say_json

_COMMAND_MODULES = (
    "access",
    "members",
    "plans",
    "chat",
    "connections",
    "processes",
    "runs",
    "recovery",
    "answers",
    "audit",
    "state",
    "usage",
)
"""Importing one registers its commands. They are imported in `main`, once the garbage collector is set up."""


def load_commands() -> None:
    for module in _COMMAND_MODULES:
        importlib.import_module(f"loopplan.cli.commands.{module}")


def main() -> None:
    # Importing makes a great many objects that all stay, and collecting among them is a fifth of a short command.
    gc.set_threshold(50_000)
    # Looking through every installed package for pydantic plug-ins is slow, and none is wanted.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    load_commands()
    # Typer prepares every command that it has, which for a short one takes longer than its work.
    commands = {one.name or getattr(one.callback, "__name__", ""): one for one in app.registered_commands}
    if chosen := commands.get("".join(sys.argv[1:2])):
        app.registered_commands, app.registered_groups = [chosen], []
    try:
        app()
    except ApiError as refusal:
        if "--json" in sys.argv:
            say_json(refusal.body())
        say(f"error {refusal.code}: {refusal.message}", error=True)
        sys.exit(1)
