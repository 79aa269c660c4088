"""Exporting the audit."""

from itertools import chain, islice
from typing import Annotated

import typer

from loopplan.cli.app import Since, Until, app
from loopplan.cli.client import connect
from loopplan.cli.output import say
from loopplan.model import audit_export


@app.command(rich_help_panel="Runs")
def audit(
    since: Since = None,
    until: Until = None,
    actor: Annotated[str | None, typer.Option(help="Only what this member or agent did.")] = None,
    plan: str | None = None,
    category: Annotated[str | None, typer.Option(help="action, effect or change.")] = None,
    form: Annotated[audit_export.Format, typer.Option("--format", help="JSON Lines or CSV.")] = "jsonl",
) -> None:
    """Export decisions, effects and changes, oldest first. For admins."""
    only = {"since": since, "until": until, "actor": actor, "plan": plan, "category": category}
    entries = connect().items("/api/audit", **only, limit=1000)
    # A refusal must come before the heading, or it would leave a file that looks like an empty audit.
    first = list(islice(entries, 1))
    say(audit_export.heading(form), end="")
    for entry in chain(first, entries):
        say(audit_export.line(entry, form), end="")
