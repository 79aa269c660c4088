"""Members, scopes and keys."""

from api.listed import add_readers
from api.routing import Cursor, Limit, TheCaller, ThePlatform, new_router
from loopplan.directory import keys, operations
from loopplan.directory.access import Caller
from loopplan.directory.documents import Member, Scope
from loopplan.directory.keys import Holder, NewKey
from loopplan.shapes import JsonObject, Name, Page, Written
from loopplan.store.keys import KeyRecord

router = new_router("directory")
add_readers(router, Member)
add_readers(router, Scope)


class KeyRequest(Written):
    actor: Holder


@router.get("/me")
async def who_am_i(caller: TheCaller) -> Caller:
    return caller


@router.put("/members/{id}")
async def put_member(platform: ThePlatform, caller: TheCaller, id: Name, member: Member) -> JsonObject:
    return (await operations.put(platform, caller, id, member)).shown()


@router.put("/scopes/{id}")
async def put_scope(platform: ThePlatform, caller: TheCaller, id: Name, scope: Scope) -> JsonObject:
    return (await operations.put(platform, caller, id, scope)).shown()


@router.post("/keys")
async def create_key(platform: ThePlatform, caller: TheCaller, request: KeyRequest) -> NewKey:
    return await keys.create_key(platform, caller, request.actor)


@router.get("/keys")
async def list_keys(
    platform: ThePlatform, caller: TheCaller, cursor: Cursor = None, limit: Limit = 100
) -> Page[KeyRecord]:
    return await keys.list_keys(platform, caller, cursor, limit)


@router.get("/keys/{id}")
async def read_key(platform: ThePlatform, caller: TheCaller, id: str) -> KeyRecord:
    return await keys.read_key(platform, caller, id)


@router.delete("/keys/{id}")
async def revoke_key(platform: ThePlatform, caller: TheCaller, id: str) -> KeyRecord:
    return await keys.revoke_key(platform, caller, id)
