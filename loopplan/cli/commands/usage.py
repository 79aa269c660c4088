"""What the tenant has spent on models."""

from typing import Annotated

import typer

from loopplan.base.money import dollars
from loopplan.cli.app import AsJson, app
from loopplan.cli.client import connect
from loopplan.cli.output import say_result, table


@app.command(rich_help_panel="Runs")
def usage(
    by: Annotated[str, typer.Option(help="agent, plan, model or day.")] = "day",
    since: Annotated[str | None, typer.Option(metavar="YYYY-MM-DD", help="The first day, in UTC.")] = None,
    until: Annotated[str | None, typer.Option(metavar="YYYY-MM-DD", help="The last day, in UTC.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show model calls, their tokens and their cost."""
    report = connect().get("/api/usage", by=by, since=since, until=until)
    rows = (
        [
            row["key"] or f"(no {by})",
            *(f"{row[name]:,}" for name in ("calls", "promptTokens", "completionTokens")),
            "unknown" if row["costUsd"] is None else dollars(row["costUsd"]),
        ]
        for row in report["items"]
    )
    say_result(as_json, report, table([by.upper(), "CALLS", "PROMPT TOKENS", "COMPLETION TOKENS", "COST"], rows))
