"""Steps that wait for a state entry. Each is shown the entry that is there when it begins, and then every write."""

import asyncio
import secrets
from datetime import timedelta
from typing import Any

from loopplan.base.errors import ApiError
from loopplan.base.shapes import JsonObject
from loopplan.infra.fairness import Pacer
from loopplan.infra.platform import Drains
from loopplan.language.evaluation import EvaluationFailed, Meter
from loopplan.language.steps.wait_for_state import StateWaitRequest, with_value
from loopplan.model.messages import Callback, Event, ReportedError
from loopplan.model.runs import StepRecord, step_digest
from loopplan.model.state import StateEntry
from loopplan.model.verdict import declared_fields
from loopplan.services.container import Services
from loopplan.services.runs import answers
from loopplan.services.state import writer
from loopplan.store import state, waits, wakes
from loopplan.store.changes import SWEEP_SECONDS
from loopplan.store.database import Transaction
from loopplan.store.waits import AwaitedWrite

_AT_ONCE = 32
_LEASE = timedelta(seconds=10)
_LONGEST_MESSAGE = 4000


async def begin(services: Services, step: StepRecord, path: str) -> JsonObject | None:
    """The step's output, if the entry is there and passes its test. If not, the step now waits for a write."""

    async def register(tx: Transaction) -> StateEntry | None:
        await waits.register(services.db, tx, step, path)
        return await state.entry(services.db, step.tenant, path, tx)

    # The entry is tested first, so that a write which replaces it meanwhile cannot make the step miss it.
    early = await state.entry(services.db, step.tenant, path)
    if early and (output := await _first_output(services, step, early)) is not None:
        return output
    entry = await writer.in_turn(services, step.tenant, [path], register)
    return await _first_output(services, step, entry) if entry and entry != early else None


async def _first_output(services: Services, step: StepRecord, entry: StateEntry) -> JsonObject | None:
    """From the first value that passes the test, of the entry and those that it has replaced since the step began.

    A step is shown as waiting once it is stored, but it is registered only when a worker gets to it. If that worker
    is lost, many seconds lie between the two, and a value may come and go in them.
    """
    first = entry if await _passes(services, step, entry.value) else None
    async for event in waits.replaced_since_start(services.db, step, entry):
        if await _passes(services, step, event.value):
            first = event.entry()
    return _output(step, first.value) if first else None


async def _passes(services: Services, step: StepRecord, value: Any) -> bool:
    request = step.request
    assert isinstance(request, StateWaitRequest)
    if request.when is None:
        return True
    published = await services.plans.get(step.tenant, step.plan, request.version)
    environment = with_value(published.signatures.at(published.plan.nodes[step.node_id]))
    try:
        return environment.test(request.when, request.data | {"value": value}, Meter())
    except EvaluationFailed as error:
        message = f"`when` could not be worked out for a value at {request.path}, so the step waits on: {error}"
        event = Event(type="state.ignored", step_id=step.step_id, node_id=step.node_id, message=message)
        await services.journal.note(step.run_id, f"ignored {step_digest(step.run_id, step.step_id)}", event)
        return False


def _output(step: StepRecord, value: Any) -> JsonObject:
    request = step.request
    assert isinstance(request, StateWaitRequest)
    if not request.output:
        return {}
    return declared_fields(request.output, value, "state.value_invalid", f"the entry at {request.path}")


class WaitOutbox:
    """Shows each write to the steps that wait for its path. One worker at a time serves a tenant, to keep the order."""

    def __init__(self, services: Services) -> None:
        self._services, self._db, self._holder = services, services.db, secrets.token_hex(8)
        self._drains = Drains(services, "outbox of awaited writes", self._drain_batch)

    def start(self) -> None:
        self._services.repeat(self._sweep, SWEEP_SECONDS, waits.OUTBOX_TOPIC)

    async def _sweep(self) -> None:
        for tenant in await waits.tenants_with_writes(self._db):
            self._drains.request(tenant)

    async def _drain_batch(self, tenant: str) -> bool:
        lane = f"waits of {tenant}"
        if not await wakes.take_lease(self._db, lane, self._holder, _LEASE):
            return False
        try:
            by_path: dict[str, list[AwaitedWrite]] = {}
            for write in (writes := await waits.oldest(self._db, tenant, _AT_ONCE)):
                by_path.setdefault(write.path, []).append(write)
            async with asyncio.TaskGroup() as group:
                for some in by_path.values():
                    group.create_task(self._show(some, lane))
            await waits.remove(self._db, writes)
        finally:
            await wakes.release_lease(self._db, lane, self._holder)
        # A write that came while the lease was held has woken only workers that could not take it.
        return bool(writes or await waits.oldest(self._db, tenant, 1))

    async def _show(self, writes: list[AwaitedWrite], lane: str) -> None:
        pacer = Pacer()
        for write in writes:
            event, after = await state.event(self._db, write.tenant, write.event_id), ""
            while event and (found := await waits.waiting_for(self._db, write, after, _AT_ONCE)):
                ended = []
                for step in found:
                    await pacer.pause_if_due()
                    if callback := await self._callback(step, event.value):
                        ended.append((step, callback))
                await asyncio.gather(*(self._send(step, callback) for step, callback in ended))
                await waits.stop_waiting(self._db, [step for step, _ in ended])
                if len(found) < _AT_ONCE:
                    break
                after = step_digest(found[-1].run_id, found[-1].step_id)
                await wakes.take_lease(self._db, lane, self._holder, _LEASE)

    async def _callback(self, step: StepRecord, value: Any) -> Callback | None:
        if not await _passes(self._services, step, value):
            return None
        try:
            return Callback(output=_output(step, value), idempotency_key="state")
        except ApiError as error:
            # A message that is too long for a callback would raise, and hold up the tenant's outbox for ever.
            reported = ReportedError(code=error.code, message=error.message[:_LONGEST_MESSAGE])
            return Callback(error=reported, idempotency_key="state")

    async def _send(self, step: StepRecord, callback: Callback) -> None:
        await self._services.fair_share.wait_turn(step.tenant)
        await answers.send(self._services, step, callback)
