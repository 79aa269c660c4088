"""The `loopplan` entry point."""

import importlib
import pkgutil
import sys

import cli.commands
from cli.app import app
from cli.output import say, say_json
from loopplan.errors import Refused


def main() -> None:
    for module in pkgutil.iter_modules(cli.commands.__path__, "cli.commands."):
        importlib.import_module(module.name)
    try:
        app()
    except Refused as refusal:
        if "--json" in sys.argv:
            say_json(refusal.body())
        say(f"error {refusal.code}: {refusal.message}", error=True)
        sys.exit(1)
