"""Starting, watching and stopping runs."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from loopplan.cli.app import AsJson, app
from loopplan.cli.output import say, say_json, say_table

if TYPE_CHECKING:
    from loopplan.cli.client import Client

PANEL = "Runs"
RunId = Annotated[str, typer.Argument(metavar="RUN")]
Wait = Annotated[bool, typer.Option("--wait", help="Show progress until it ends; exit with 1 unless it succeeds.")]


@app.command(rich_help_panel=PANEL)
def run(
    plan: str,
    inputs: Annotated[
        list[str] | None, typer.Option("--input", "-i", metavar="K=V", help="V is JSON, unless K is declared as text.")
    ] = None,
    version: Annotated[int | None, typer.Option(help="The current one, unless an admin names another.")] = None,
    key: Annotated[str | None, typer.Option(help="A business key, such as refund:order-7.")] = None,
    wait: Wait = False,
    as_json: AsJson = False,
) -> None:
    """Start a run of a plan."""
    from loopplan.cli.client import connect, segment
    from loopplan.cli.pairs import read_pairs

    client = connect()
    declared = client.get(f"/api/plans/{segment(plan)}", version=version)["input"] if inputs else {}
    body = {"plan": plan, "version": version, "key": key, "input": read_pairs(inputs or [], declared)}
    _started(client, client.call("POST", "/api/runs", body), wait, as_json)


@app.command(rich_help_panel=PANEL)
def rerun(
    run_id: RunId,
    force: Annotated[bool, typer.Option("--force", help="Even though an agent may have acted.")] = False,
    version: Annotated[int | None, typer.Option(help="The current one, unless an admin names another.")] = None,
    wait: Wait = False,
    as_json: AsJson = False,
) -> None:
    """Start a failed or cancelled run afresh."""
    from loopplan.cli.client import connect, run_path

    client = connect()
    _started(
        client, client.call("POST", f"{run_path(run_id)}/rerun", {"force": force, "version": version}), wait, as_json
    )


def _started(client: "Client", started: dict[str, Any], wait: bool, as_json: bool) -> None:
    from loopplan.cli.client import run_path
    from loopplan.cli.progress import follow, show_run

    run_id = started["runId"]
    if not wait:
        return say_json(started) if as_json else say(run_id)
    say(run_id, error=as_json)
    follow(client, run_id, lambda line: say(line, error=as_json))
    ended = client.get(run_path(run_id))
    (say_json if as_json else show_run)(ended)
    raise typer.Exit(ended["status"] != "succeeded")


@app.command("runs", rich_help_panel=PANEL)
def list_runs(
    plan: str | None = None,
    status: str | None = None,
    key: str | None = None,
    waiting_on: Annotated[str | None, typer.Option(help="A member or an agent.")] = None,
    limit: int = 30,
    as_json: AsJson = False,
) -> None:
    """List runs, newest first."""
    from loopplan.cli.client import connect

    page = connect().get("/api/runs", plan=plan, status=status, key=key, waitingOn=waiting_on, limit=limit)
    if as_json:
        return say_json(page)
    rows = (
        [r["runId"], r["version"], r["status"], (r["error"] or {}).get("code", ""), r["startedAt"][:19], r["key"] or ""]
        for r in page["items"]
    )
    return say_table(["RUN", "VERSION", "STATUS", "CODE", "STARTED (UTC)", "KEY"], rows)


@app.command(rich_help_panel=PANEL)
def show(run_id: RunId, wait: Wait = False, as_json: AsJson = False) -> None:
    """Show a run: its events, what it waits for, and how it ended."""
    from loopplan.cli.client import connect, run_path
    from loopplan.cli.progress import event_line, show_run

    client = connect()
    if wait:
        return _started(client, {"runId": run_id}, wait, as_json)
    found = client.get(run_path(run_id))
    if as_json:
        return say_json(found)
    for event in client.items(f"{run_path(run_id)}/events"):
        say(event_line(event))
    return show_run(found)


@app.command(rich_help_panel=PANEL)
def cancel(run_id: RunId, as_json: AsJson = False) -> None:
    """Cancel a run and its children."""
    from loopplan.cli.client import connect, run_path

    cancelled = connect().call("POST", f"{run_path(run_id)}/cancel")
    return say_json(cancelled) if as_json else say(f"{run_id}: {cancelled['status']}")


@app.command(rich_help_panel=PANEL)
def retire(plan: str, as_json: AsJson = False) -> None:
    """Start no more runs of a plan, until it is published again. Its open runs go on."""
    from loopplan.cli.client import connect, segment

    retired = connect().call("POST", f"/api/plans/{segment(plan)}/retire")
    return say_json(retired) if as_json else say(f"{plan}: retired")
