"""Turning an account at the OIDC provider into a member's session.

Any tenant's admin can give a member any address, so an address alone never puts anyone into a tenant. It makes an
offer, which the person accepts on a page that names the tenant. That binds their account to the member, in that
tenant only, and the address plays no further part.
"""

from dataclasses import dataclass
from datetime import timedelta

from loopplan.base import clock
from loopplan.base.errors import ApiError
from loopplan.base.shapes import Actor
from loopplan.model.access import Account, Caller, Credential
from loopplan.model.directory import Member
from loopplan.services.container import Services
from loopplan.services.directory.keys import hash_key
from loopplan.services.directory.members import require_self_or_admin
from loopplan.services.directory.operations import locked
from loopplan.services.directory.sign_in import NewSession, issue_token, open_session
from loopplan.store import accounts, audit_log, directory, passes
from loopplan.store.accounts import BoundAccount
from loopplan.store.database import Transaction
from loopplan.store.passes import PendingSignIn

CHOICE_LIFE = timedelta(minutes=15)


@dataclass(frozen=True)
class Membership:
    binding: BoundAccount
    offered: bool
    """The address matches, and the account is not bound yet."""


async def arrive(services: Services, account: Account) -> NewSession | str:
    """A session if there is nothing to choose or accept, and otherwise a token for `choices` and `choose`."""

    async def work(tx: Transaction) -> NewSession | str:
        first, *others = await _memberships(services, tx, account)
        if others or first.offered:
            return await issue_token(services, tx, PendingSignIn(account=account, expires_at=clock.now() + CHOICE_LIFE))
        return await _enter(services, tx, first)

    return await services.db.transact(work)


async def choices(services: Services, token: str) -> list[Membership]:
    account = _account_of(await passes.get(services.db, PendingSignIn, hash_key(token)))
    return await services.db.transact(lambda tx: _memberships(services, tx, account))


async def choose(services: Services, token: str, tenant: str) -> NewSession:
    async def work(tx: Transaction) -> NewSession:
        account = _account_of(await passes.take(services.db, tx, PendingSignIn, hash_key(token)))
        for membership in await _memberships(services, tx, account):
            if membership.binding.tenant == tenant:
                return await _enter(services, tx, membership)
        raise ApiError(403, "sign_in.no_member", "you are not a member of that team")

    return await services.db.transact(work)


async def account_of_member(services: Services, caller: Caller, member_id: str) -> Account | None:
    require_self_or_admin(caller, member_id)
    return await accounts.of_member(services.db, caller.tenant, member_id)


async def unbind(services: Services, caller: Caller, member_id: str) -> Member:
    """Sign the member out everywhere, and let their address match once more."""
    caller.require("admin")

    async def work(tx: Transaction) -> Member:
        member = await locked(services, tx, caller.tenant, Member, member_id)
        await accounts.unbind(services.db, tx, caller.tenant, member_id)
        await passes.end_all(services.db, tx, caller.tenant, member_id)
        await audit_log.record(services.db, tx, caller, "account.unlinked", member_id)
        return member

    return await services.db.transact(work)


async def _memberships(services: Services, tx: Transaction, account: Account) -> list[Membership]:
    """At least one, and at most one in each tenant, so that one person never votes as two members."""
    found = {one.tenant: Membership(one, offered=False) for one in await accounts.bindings(services.db, tx, account)}
    matching = await directory.with_email(services.db, account.email, tx) if account.email else {}
    for tenant, member in matching.items():
        taken = await accounts.of_member(services.db, tenant, member.id, tx)
        # A binding to another issuer dates from before the operator changed providers.
        if tenant not in found and not (taken and taken.issuer == account.issuer):
            found[tenant] = Membership(BoundAccount(tenant=tenant, member=member.id, account=account), offered=True)
    if found:
        return sorted(found.values(), key=lambda one: (one.offered, one.binding.tenant))
    if not account.email:
        raise ApiError(403, "sign_in.unverified", "your sign-in provider has not verified your e-mail address")
    if matching:
        message = f"the member with the address {account.email} signs in with another account; an admin can unlink it"
        raise ApiError(403, "sign_in.other_account", message)
    raise ApiError(403, "sign_in.no_member", f"no member has the address {account.email}; ask an admin to add you")


async def _enter(services: Services, tx: Transaction, membership: Membership) -> NewSession:
    binding = membership.binding
    credential = Credential(type="oidc", id=binding.account.email)
    session = await open_session(services, tx, binding.tenant, binding.member, credential)
    if membership.offered:
        await accounts.bind(services.db, tx, binding)
        by = Caller(binding.tenant, Actor(type="member", id=binding.member), "member", credential)
        await audit_log.record(services.db, tx, by, "account.linked", binding.member, binding.account.model_dump())
    return session


def _account_of(pending: PendingSignIn | None) -> Account:
    if not pending:
        raise ApiError(403, "sign_in.expired", "this sign-in has expired or was begun in another browser; try again")
    return pending.account
