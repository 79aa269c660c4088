"""Tenants and keys."""

import os
from typing import Annotated

import typer

from loopplan.base.errors import ApiError
from loopplan.cli.app import AsJson, app
from loopplan.cli.client import connect, local_connection, segment
from loopplan.cli.output import say, say_json, say_result, table

tenant_app = typer.Typer(help="Create tenants.", no_args_is_help=True)
key_app = typer.Typer(help="Create, list and revoke API keys.", no_args_is_help=True)
app.add_typer(tenant_app, name="tenant", rich_help_panel="Access")
app.add_typer(key_app, name="key", rich_help_panel="Access")


@tenant_app.command("create")
def create_tenant(
    name: str,
    recover: Annotated[bool, typer.Option("--recover", help="If it exists, give it a new admin key.")] = False,
    as_json: AsJson = False,
) -> None:
    """Create a tenant, straight in MongoDB, and print its first admin key."""
    import asyncio

    from pydantic import TypeAdapter, ValidationError

    from loopplan.base.settings import StoreSettings
    from loopplan.base.shapes import Name
    from loopplan.services.directory import keys
    from loopplan.store.schema import open_database

    try:
        TypeAdapter(Name).validate_python(name)
    except ValidationError:
        raise ApiError(422, "request.invalid", "a name is up to 128 letters, digits and `_ . @ + -`") from None
    if local := local_connection():
        os.environ.setdefault("LOOPPLAN_MONGO_URI", local["env"]["LOOPPLAN_MONGO_URI"])

    async def create() -> keys.NewKey:
        async with open_database(StoreSettings.load().mongo_uri.get_secret_value()) as db:
            return await keys.create_tenant(db, name, or_new_key=recover)

    new = asyncio.run(create())
    _show_key({"tenant": name, "id": new.id, "key": new.key}, as_json)


@key_app.command("create")
def create_key(
    holder: Annotated[str, typer.Argument(help="A member's id, or with --agent an agent's.")],
    agent: Annotated[bool, typer.Option("--agent", help="The holder is an agent.")] = False,
    as_json: AsJson = False,
) -> None:
    """Create a key for a member or an agent, and print it."""

    actor = {"type": "agent" if agent else "member", "id": holder}
    _show_key(connect().call("POST", "/api/keys", {"actor": actor}), as_json)


@key_app.command("list")
def list_keys(as_json: AsJson = False) -> None:
    """List the tenant's keys."""

    keys = list(connect().items("/api/keys"))
    rows = (
        [
            key["id"],
            key["actor"]["type"],
            key["actor"]["id"],
            (key["issuedBy"] or {}).get("id", ""),
            key["revokedAt"] or "",
        ]
        for key in keys
    )
    say_result(as_json, {"items": keys}, table(["ID", "TYPE", "HOLDER", "ISSUED BY", "REVOKED"], rows))


@key_app.command("revoke")
def revoke_key(key_id: str, as_json: AsJson = False) -> None:
    """Revoke a key by its id."""

    revoked = connect().call("DELETE", f"/api/keys/{segment(key_id)}")
    say_result(as_json, revoked, f"revoked {key_id}")


def _show_key(new: dict[str, str], as_json: bool) -> None:
    if as_json:
        return say_json(new)
    say(f"Created {new['id']}. The key is shown only this once:", error=True)
    return say(new["key"])
