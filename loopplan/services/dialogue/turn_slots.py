"""The leases that a turn holds while its model answers."""

from contextlib import AsyncExitStack

from loopplan.agents.slots import Lease
from loopplan.base.errors import ApiError
from loopplan.model.access import Caller
from loopplan.model.dialogues import Session
from loopplan.services.container import Services
from loopplan.store.leases import Claim


def in_progress() -> ApiError:
    return ApiError(409, "dialogue_turn_in_progress", "another turn of this session is in progress")


async def take(services: Services, caller: Caller, session: Session, held: AsyncExitStack) -> None:
    """Take one of the person's own slots, and then one of the agent's and the tenant's. `held` gives them back."""
    slots = services.slots
    if caller.role != "admin":
        held.push_async_callback(slots.give_back, await _personal_slot(services, caller))
    lease = await slots.take(Claim(session.tenant, session.agent_id, session.session_id))
    if lease == "subject_held":
        raise in_progress()
    if lease == "full":
        message = "the agent or the tenant is at its limit of runs at a time; try again"
        raise ApiError(429, "agent_runtime_busy", message, retry_after=1)
    held.push_async_callback(slots.give_back, lease)


def _personal_limit(services: Services) -> int:
    """However few slots an agent has, one person leaves half of them to the others."""
    shared = services.agent_settings
    half = max(1, min(shared.agent_concurrency, shared.tenant_concurrency) // 2)
    return min(services.dialogue_settings.max_concurrent_turns_per_person, half)


async def _personal_slot(services: Services, caller: Caller) -> Lease:
    """A person's slots are numbered subjects in a pool of their own, so they use up none of the tenant's."""
    most = _personal_limit(services)
    for number in range(most):
        lease = await services.slots.take(Claim(f"{caller.tenant}/{caller.actor}", None, str(number)))
        if isinstance(lease, Lease):
            return lease
    message = f"you have reached your limit of {most} unanswered messages; try again when a reply has finished"
    raise ApiError(429, "dialogue_person_busy", message, retry_after=1)
