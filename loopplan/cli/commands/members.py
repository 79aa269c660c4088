"""Members and their invitations."""

from datetime import datetime, time, timedelta
from typing import Annotated, Any

import typer

from loopplan.base import clock
from loopplan.base.errors import ApiError
from loopplan.cli.app import AsJson, app
from loopplan.cli.client import connect, segment
from loopplan.cli.output import say, say_result, table
from loopplan.language.times import parse_date, parse_until

member_app = typer.Typer(help="Add, invite and remove members, and say who is away.", no_args_is_help=True)
invitation_app = typer.Typer(help="List and revoke unused invitations.", no_args_is_help=True)
app.add_typer(member_app, name="member", rich_help_panel="Access")
app.add_typer(invitation_app, name="invitation", rich_help_panel="Access")

MemberId = Annotated[str, typer.Argument(metavar="ID", help="The member's id.")]
Name = Annotated[str | None, typer.Option(help="The name that the console shows.")]
Email = Annotated[str | None, typer.Option(help="The address with which they sign in through OIDC.")]
Role = Annotated[str | None, typer.Option(help="member, admin or guest.")]
Manager = Annotated[str | None, typer.Option(help="Their manager's id.")]


@member_app.command("list")
def list_members(as_json: AsJson = False) -> None:
    """List the members."""
    found = list(connect().items("/api/members"))
    rows = (
        [one["id"], one.get("name", ""), one["role"], one.get("email", ""), one.get("manager", ""), _status(one)]
        for one in found
    )
    say_result(as_json, {"items": found}, table(["ID", "NAME", "ROLE", "EMAIL", "MANAGER", "STATUS"], rows))


@member_app.command("add")
def add_member(
    member: MemberId,
    name: Name = None,
    email: Email = None,
    role: Role = None,
    manager: Manager = None,
    as_json: AsJson = False,
) -> None:
    """Add a member."""
    added = connect().call(
        "POST", "/api/members", _given(name=name, email=email, role=role, manager=manager) | {"id": member}
    )
    say_result(as_json, added, f"added {member}")


@member_app.command("change")
def change_member(
    member: MemberId,
    name: Name = None,
    email: Email = None,
    role: Role = None,
    manager: Manager = None,
    on_duty: Annotated[bool | None, typer.Option("--on-duty/--off-duty", help="Whether they get approvals.")] = None,
    as_json: AsJson = False,
) -> None:
    """Change only what is given. An empty value clears a name, an address or a manager."""
    if not (changes := _given(name=name, email=email, role=role, manager=manager, onDuty=on_duty)):
        raise ApiError(422, "request.invalid", "say what to change: see `loopplan member change --help`")
    say_result(as_json, connect().call("PATCH", _path(member), changes), f"changed {member}")


@member_app.command("invite")
def invite(member: MemberId, as_json: AsJson = False) -> None:
    """Print a link that signs one browser in as the member."""
    invitation = connect().call("POST", f"{_path(member)}/invitations")
    if not as_json:
        say(f"Send this to {member} privately. It works once, until {_local(invitation['expiresAt'])}:", error=True)
    say_result(as_json, invitation, invitation["url"])


@member_app.command("away")
def away(
    member: MemberId,
    until: Annotated[
        str | None,
        typer.Option(help="The day of their return (2030-01-31), a time with its zone, or a duration (P7D)."),
    ] = None,
    delegate: Annotated[str | None, typer.Option(help="Who may decide their approvals meanwhile.")] = None,
    back: Annotated[bool, typer.Option("--back", help="End the absence now.")] = False,
    as_json: AsJson = False,
) -> None:
    """Let a delegate decide a member's approvals for a while."""
    if until and delegate and not back:
        changed = connect().call("PUT", f"{_path(member)}/away", {"until": _moment(until), "delegate": delegate})
    elif back and not (until or delegate):
        changed = connect().call("DELETE", f"{_path(member)}/away")
    else:
        raise ApiError(422, "request.invalid", "give both --until and --delegate, or else --back")
    say_result(as_json, changed, f"{member} is {_status(changed)}")


@member_app.command("sign-out")
def sign_out(
    member: MemberId,
    unlink: Annotated[bool, typer.Option("--unlink", help="Also unlink their account at the OIDC provider.")] = False,
    as_json: AsJson = False,
) -> None:
    """End a member's console sessions and unused invitations. Their API keys keep working."""
    changed = connect().call("DELETE", f"{_path(member)}/{'account' if unlink else 'sessions'}")
    say_result(as_json, changed, f"signed {member} out everywhere")


@member_app.command("remove")
def remove_member(
    member: MemberId,
    reassign_to: Annotated[str | None, typer.Option(help="Who takes over their open approvals.")] = None,
    as_json: AsJson = False,
) -> None:
    """Remove a member, and end their keys, sessions and invitations."""
    removal = connect().call("DELETE", _path(member), params={"reassignTo": reassign_to} if reassign_to else {})
    pending = f"the approvals of {member} will be reassigned as soon as a worker is available"
    say_result(as_json, removal, pending if removal["outcome"] == "pending" else f"removed {member}")


@invitation_app.command("list")
def list_invitations(as_json: AsJson = False) -> None:
    """List the invitations that can still be used."""
    found = list(connect().items("/api/invitations"))
    rows = (
        [one["id"], one["member"], (one["issuedBy"] or {}).get("id", ""), _local(one["expiresAt"])] for one in found
    )
    say_result(as_json, {"items": found}, table(["ID", "MEMBER", "ISSUED BY", "EXPIRES"], rows))


@invitation_app.command("revoke")
def revoke_invitation(invitation_id: str, as_json: AsJson = False) -> None:
    """Revoke an unused invitation by its id."""
    revoked = connect().call("DELETE", f"/api/invitations/{segment(invitation_id)}")
    say_result(as_json, revoked, f"revoked {invitation_id}")


def _path(member: str) -> str:
    return f"/api/members/{segment(member)}"


def _given(**options: str | bool | None) -> dict[str, str | bool | None]:
    return {name: None if value == "" else value for name, value in options.items() if value is not None}


def _status(member: dict[str, Any]) -> str:
    if absence := member.get("away"):
        return f"away until {_local(absence['until'])}, and {absence['delegate']} decides"
    return "on duty" if member["onDuty"] else "off duty"


def _moment(text: str) -> str:
    """A date stands for the start of that day on this machine."""
    try:
        is_date = text[:1].isdigit() and ":" not in text
        given = datetime.combine(parse_date(text), time()).astimezone() if is_date else parse_until(text)
    except (ValueError, OverflowError) as error:
        raise ApiError(422, "request.invalid", f"--until: {error}") from None
    return (clock.now() + given if isinstance(given, timedelta) else given).isoformat()


def _local(moment: str) -> str:
    return f"{datetime.fromisoformat(moment).astimezone():%Y-%m-%d %H:%M %Z}"
