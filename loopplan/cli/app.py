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
Since = Annotated[str | None, typer.Option(help="A time, a date in UTC, or how long ago, such as PT2H or P7D.")]
Until = Annotated[str | None, typer.Option(help="Like --since. That moment itself is left out.")]


@app.callback()
def _group() -> None:
    """Durable orchestration for work that people and AI agents share."""
