"""Removing a member, and what becomes of the approvals that wait for them."""

from typing import Literal

from loopplan.model.access import Caller
from loopplan.services.container import Services
from loopplan.services.directory import members


async def remove_member(
    services: Services, caller: Caller, member_id: str, reassign_to: str | None
) -> Literal["applied", "pending"]:
    await members.remove(services, caller, member_id)
    return "applied"
