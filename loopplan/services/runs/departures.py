"""Removing a member, and what becomes of the approvals that wait for them."""

from typing import Literal

from loopplan.base.errors import ApiError
from loopplan.model.access import Caller
from loopplan.model.directory import Member
from loopplan.services.container import Services
from loopplan.services.directory import members, operations
from loopplan.services.runs.reassignment import Handover, hand_over
from loopplan.store import steps


async def remove_member(
    services: Services, caller: Caller, member_id: str, reassign_to: str | None
) -> Literal["applied", "pending"]:
    """The approvals go first, so that a request that is cut off can simply be sent again."""
    members.check_may_remove(caller, member_id)
    await operations.read(services, caller, Member, member_id)
    if reassign_to is None:
        if held := await steps.open_approvals(services.db, caller.tenant, member_id):
            message = f'"{member_id}" has open approvals ({len(held):,}): name someone to take them with `reassignTo`'
            raise ApiError(409, "member.has_open_steps", message, [{"runId": r, "stepId": s} for r, s in held[:100]])
        await members.remove(services, caller, member_id)
        return "applied"
    handover = Handover(to=reassign_to, reason=f"{member_id} has left")
    result = await hand_over(services, caller, member_id, handover, all_or_none=True)
    await members.remove(services, caller, member_id)
    if result.outcome == "applied":
        # A run may have asked them meanwhile.
        result = await hand_over(services, caller, member_id, handover)
    return result.outcome
