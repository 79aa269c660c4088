"""The Typer app that commands register on."""

from typing import Annotated

import typer

app = typer.Typer(
    name="loopplan",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


@app.callback()
def _group() -> None:
    """Durable orchestration for work that people and AI agents share."""
