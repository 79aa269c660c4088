"""Writing and reading the documents of a tenant's directory."""

from typing import TypeVar

from loopplan.base import jsontext
from loopplan.base.errors import ApiError, not_found
from loopplan.base.shapes import Page
from loopplan.connectors.notifiers import check_channels
from loopplan.model.access import Caller
from loopplan.model.directory import Listed, Member, Scope
from loopplan.services.container import Services
from loopplan.store import directory

L = TypeVar("L", bound=Listed)


def admitted(caller: Caller, name: str, document: L) -> L:
    """The document under its name, once the checks that hold for every kind have passed."""
    caller.require("admin")
    if document.id not in ("", name):
        raise ApiError(422, "request.invalid", f'the body has the id "{document.id}", but the URL has "{name}"')
    jsontext.check_size(document, f"the {document.kind.lower()}")
    if isinstance(document, Member) and name == caller.actor.id and document.role != "admin":
        # A PUT replaces the whole document, so leaving `role` out would lock the last admin out for good.
        raise ApiError(409, "member.own_role", "you cannot take away your own admin role: add `role: admin`")
    return document.model_copy(update={"id": name})


async def put(services: Services, caller: Caller, name: str, document: L) -> L:
    named = admitted(caller, name, document)
    if isinstance(named, Member | Scope):
        check_channels(services.delivery_settings, named.channels)
    await services.db.transact(lambda tx: directory.put(services.db, tx, caller.tenant, named))
    return named


async def read(services: Services, caller: Caller, kind: type[L], name: str) -> L:
    document = await directory.get(services.db, caller.tenant, kind, name)
    if not (caller.role == "agent" and isinstance(document, Scope) and caller.actor.id in document.agents):
        caller.require("member")
    if document:
        return document
    raise not_found(kind.kind_name().lower(), name)


async def page(services: Services, caller: Caller, kind: type[L], cursor: str | None, limit: int) -> Page[L]:
    caller.require("member")
    return await directory.page(services.db, caller.tenant, kind, cursor, limit)
