"""Which account at the OIDC provider is bound to which member. It is kept apart, so that no `PUT` can undo it."""

from pymongo import IndexModel

from loopplan.base.shapes import Model
from loopplan.model.access import Account
from loopplan.store.database import Database, Transaction

INDEXES = {"accounts": [IndexModel(["account.subject", "account.issuer", "tenant"], unique=True)]}


class BoundAccount(Model):
    tenant: str
    member: str
    account: Account


async def bind(db: Database, tx: Transaction, bound: BoundAccount) -> None:
    place = {"_id": f"{bound.tenant}/{bound.member}"}
    await db["accounts"].replace_one(place, bound.model_dump(), upsert=True, session=tx.session)


async def unbind(db: Database, tx: Transaction, tenant: str, member_id: str) -> None:
    await db["accounts"].delete_one({"_id": f"{tenant}/{member_id}"}, session=tx.session)


async def of_member(db: Database, tenant: str, member_id: str, tx: Transaction | None = None) -> Account | None:
    found = await db["accounts"].find_one({"_id": f"{tenant}/{member_id}"}, session=tx.session if tx else None)
    return BoundAccount.model_validate(found).account if found else None


async def bindings(db: Database, tx: Transaction, account: Account) -> list[BoundAccount]:
    query = {"account.subject": account.subject, "account.issuer": account.issuer}
    return [BoundAccount.model_validate(found) async for found in db["accounts"].find(query, session=tx.session)]
