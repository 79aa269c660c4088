"""Invitations: links that sign one browser in as a member, once."""

import secrets
from datetime import datetime, timedelta

from loopplan.base import clock
from loopplan.base.errors import ApiError, not_found
from loopplan.base.shapes import Actor, Model, Page
from loopplan.model.access import Caller, Credential
from loopplan.model.directory import Member
from loopplan.services.container import Services
from loopplan.services.directory.keys import hash_key, issuer_for
from loopplan.services.directory.operations import locked
from loopplan.services.directory.sign_in import NewSession, issue_token, open_session
from loopplan.store import audit_log, passes
from loopplan.store.database import Transaction
from loopplan.store.passes import Invitation

LIFE = timedelta(days=7)


class NewInvitation(Model):
    id: str
    url: str
    expires_at: datetime


async def invite(services: Services, caller: Caller, member_id: str, life: timedelta = LIFE) -> NewInvitation:
    caller.require("admin")
    invitation = Invitation(
        id=f"inv_{secrets.token_hex(8)}",
        tenant=caller.tenant,
        member=member_id,
        issued_by=issuer_for(caller, Actor(type="member", id=member_id)),
        expires_at=clock.now() + life,
    )

    async def work(tx: Transaction) -> str:
        await locked(services, tx, caller.tenant, Member, member_id)
        await _audit(services, tx, caller, "created", invitation)
        return await issue_token(services, tx, invitation)

    url = f"{services.settings.public_url.rstrip('/')}/sign-in?code={await services.db.transact(work)}"
    return NewInvitation(id=invitation.id, url=url, expires_at=invitation.expires_at)


async def list_unused(services: Services, caller: Caller, cursor: str | None, limit: int) -> Page[Invitation]:
    caller.require("admin")
    return await passes.invitations(services.db, caller.tenant, cursor, limit)


async def revoke(services: Services, caller: Caller, invitation_id: str) -> Invitation:
    caller.require("admin")

    async def work(tx: Transaction) -> Invitation:
        if not (invitation := await passes.take_invitation(services.db, tx, caller.tenant, invitation_id)):
            raise not_found("unused invitation", invitation_id)
        await _audit(services, tx, caller, "revoked", invitation)
        return invitation

    return await services.db.transact(work)


async def look_at(services: Services, code: str) -> Invitation:
    """It uses nothing up, because mail scanners open links."""
    return _unless_spent(await passes.get(services.db, Invitation, hash_key(code)))


async def accept(services: Services, code: str) -> NewSession:
    async def work(tx: Transaction) -> NewSession:
        invitation = _unless_spent(await passes.take(services.db, tx, Invitation, hash_key(code)))
        credential = Credential(type="invitation", id=invitation.id, issued_by=invitation.issued_by)
        invited = Caller(invitation.tenant, Actor(type="member", id=invitation.member), "member", credential)
        await _audit(services, tx, invited, "accepted", invitation)
        return await open_session(services, tx, invitation.tenant, invitation.member, credential)

    return await services.db.transact(work)


async def _audit(services: Services, tx: Transaction, by: Caller, verb: str, invitation: Invitation) -> None:
    await audit_log.record(services.db, tx, by, f"invitation.{verb}", invitation.id, {"member": invitation.member})


def _unless_spent(invitation: Invitation | None) -> Invitation:
    if not invitation:
        raise ApiError(403, "sign_in.link_spent", "this link has been used or has expired; ask an admin for a new one")
    return invitation
