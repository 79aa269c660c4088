"""The delivery mode `supplier-attached`: an A2A agent as a subscriber to state."""

from contextlib import suppress
from typing import get_args

from loopplan.agents.envelope import BadOutput, Status, find_object, read_envelope
from loopplan.agents.slots import RetryAfter
from loopplan.base import jsontext
from loopplan.base.errors import ApiError
from loopplan.base.shapes import JsonObject
from loopplan.connectors.bulkhead import Throttled
from loopplan.model.a2a import Question, TaskOwner, TaskProgress
from loopplan.model.agents import Skill, StateContract
from loopplan.model.state import StateEvent, Wake
from loopplan.services.a2a import tasks
from loopplan.services.container import Services
from loopplan.services.facades import admission
from loopplan.store import directory, remote_tasks, wakes

_LONGEST_SUMMARY = 200


async def ask_supplier(
    services: Services, wake: Wake, contract: StateContract, event: StateEvent
) -> JsonObject | RetryAfter:
    """The envelope, once the agent's task has ended. Raises ApiError for any failure."""
    try:
        return await _round(services, wake, contract, event)
    except Throttled as throttled:
        return RetryAfter(throttled.seconds)
    except ApiError:
        await remote_tasks.abandon(services.db, wake.workflow_id)
        raise


async def _round(services: Services, wake: Wake, contract: StateContract, event: StateEvent) -> JsonObject | RetryAfter:
    db, key = services.db, wake.workflow_id

    async def wanted() -> bool:
        now = await wakes.get(db, wake.id)
        return now is not None and now.open and now.attempt == wake.attempt

    agent = await admission.active_agent(services, wake.tenant, wake.subscriber.id)
    skill = await directory.get(db, wake.tenant, Skill, agent.skill_ids[0]) if agent.skill_ids else None
    data_schema = skill.output_schema if skill else None
    if task := await remote_tasks.look_at(db, key):
        progress = await tasks.go_on(services, task)
    else:
        about = {"eventId": event.event_id, "path": event.path, "outputSchema": data_schema}
        question = Question(key, jsontext.dumps(event.value), event.value, about)
        owner = TaskOwner(key=key, tenant=wake.tenant, agent_id=agent.id)
        progress = await tasks.begin(services, owner, agent, question, wanted)
    if isinstance(progress, RetryAfter):
        return progress
    try:
        return read_envelope(jsontext.dumps(_as_envelope(progress)), data_schema, contract.output.json_schema)
    except BadOutput as error:
        raise ApiError(502, "agent.output_invalid", str(error)) from None


def _as_envelope(progress: TaskProgress) -> JsonObject:
    """An agent may give an envelope itself. Anything else that it gives is put into one."""
    if progress.state == "input_required":
        question = progress.failure().message
        return {"status": "needs_input", "summary": question[:_LONGEST_SUMMARY], "follow_up": [question]}
    if progress.state != "completed":
        failure = progress.failure()
        raise ApiError(502, failure.code, failure.message)
    data, text = progress.data, progress.text
    if data is None:
        with suppress(BadOutput):
            data = find_object(text)
    if data and "summary" in data and data.get("status") in get_args(Status):
        return data
    summary = (progress.remark or text)[:_LONGEST_SUMMARY] or "The agent completed its task."
    return {"status": "ok", "summary": summary, "data": data or {}, "text": text or None}
