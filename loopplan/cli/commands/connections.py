"""Listing and removing connections and hooks. `apply` creates and changes them."""

import typer

from loopplan.cli.app import AsJson, app
from loopplan.cli.client import connect, segment
from loopplan.cli.output import say_result, table

connection_app = typer.Typer(help="List and remove connections to other systems.", no_args_is_help=True)
hook_app = typer.Typer(help="List and remove inbound webhooks.", no_args_is_help=True)
app.add_typer(connection_app, name="connection", rich_help_panel="Other systems")
app.add_typer(hook_app, name="hook", rich_help_panel="Other systems")


@connection_app.command("list")
def list_connections(as_json: AsJson = False) -> None:
    """List the connections, without their secrets."""
    found = list(connect().items("/api/connections"))
    rows = ([one["id"], one["baseUrl"], ", ".join(one.get("plans", ["every plan"]))] for one in found)
    say_result(as_json, {"items": found}, table(["ID", "BASE URL", "PLANS"], rows))


@connection_app.command("remove")
def remove_connection(name: str, as_json: AsJson = False) -> None:
    """Remove a connection and its secret. Steps that use it then fail."""
    say_result(as_json, connect().call("DELETE", f"/api/connections/{segment(name)}"), f"removed {name}")


@hook_app.command("list")
def list_hooks(as_json: AsJson = False) -> None:
    """List the hooks, with the URL to give each sender."""
    found = list(connect().items("/api/hooks"))
    rows = ([one["id"], one["verify"], one["path"], one["url"]] for one in found)
    say_result(as_json, {"items": found}, table(["ID", "VERIFY", "PATH", "URL"], rows))


@hook_app.command("remove")
def remove_hook(name: str, as_json: AsJson = False) -> None:
    """Remove a hook. What it has written stays."""
    say_result(as_json, connect().call("DELETE", f"/api/hooks/{segment(name)}"), f"removed {name}")
