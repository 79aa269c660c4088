"""Writing and reading the documents of a tenant's directory."""

from typing import TypeVar

from loopplan import jsontext
from loopplan.delivery.notifiers import check_channels
from loopplan.directory.access import Caller
from loopplan.directory.documents import Listed, Member, Scope
from loopplan.errors import Refused, not_found
from loopplan.platform import Platform
from loopplan.shapes import Page
from loopplan.store import directory

L = TypeVar("L", bound=Listed)


def admitted(caller: Caller, name: str, document: L) -> L:
    """The document under its name, once the checks that hold for every kind have passed."""
    caller.require("admin")
    if document.id not in ("", name):
        raise Refused(422, "request.invalid", f'the body has the id "{document.id}", but the URL has "{name}"')
    jsontext.check_size(document, f"the {document.kind.lower()}")
    if isinstance(document, Member) and name == caller.actor.id and document.role != "admin":
        # A PUT replaces the whole document, so leaving `role` out would lock the last admin out for good.
        raise Refused(409, "member.own_role", "you cannot take away your own admin role: add `role: admin`")
    return document.model_copy(update={"id": name})


async def put(platform: Platform, caller: Caller, name: str, document: L) -> L:
    named = admitted(caller, name, document)
    if isinstance(named, Member | Scope):
        check_channels(platform, named.channels)
    await platform.db.transact(lambda tx: directory.put(platform.db, tx, caller.tenant, named))
    return named


async def read(platform: Platform, caller: Caller, kind: type[L], name: str) -> L:
    document = await directory.get(platform.db, caller.tenant, kind, name)
    if not (caller.role == "agent" and isinstance(document, Scope) and caller.actor.id in document.agents):
        caller.require("member")
    if document:
        return document
    raise not_found(kind.kind_name().lower(), name)


async def page(platform: Platform, caller: Caller, kind: type[L], cursor: str | None, limit: int) -> Page[L]:
    caller.require("member")
    return await directory.page(platform.db, caller.tenant, kind, cursor, limit)
