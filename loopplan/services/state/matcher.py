"""Subscriptions to state: whom an event wakes, and the contract or trigger as it was when it did."""

from collections.abc import Sequence
from typing import Annotated, NamedTuple, TypeVar, cast

from pydantic import Field

from loopplan.base import limits, tracing
from loopplan.base.errors import ApiError
from loopplan.base.lru_cache import LruCache
from loopplan.base.settings import Section
from loopplan.base.shapes import Failure, StrictModel
from loopplan.infra.fairness import Pacer
from loopplan.language.evaluation import EvaluationFailed, Meter
from loopplan.model import event_values, paths
from loopplan.model.agents import Agent
from loopplan.model.connections import Hook
from loopplan.model.state import Skipped, StateEvent, Subscription, Wake
from loopplan.services.container import Services
from loopplan.store import directory, subscriptions


class StateSettings(Section):
    max_trigger_depth: Annotated[int, Field(ge=1, le=1000)] = 5


class Subscriptions(NamedTuple):
    """What every write to a tenant's state is held against."""

    tenant: str
    revision: int
    subscriptions: list[Subscription]
    active_agents: set[str]
    hooks: dict[str, str]
    """The pattern of each hook's paths, by its id."""


class Matcher:
    def __init__(self, services: Services) -> None:
        self._db = services.db
        self._max_depth = StateSettings.load().max_trigger_depth
        self._known: dict[str, Subscriptions] = {}

    async def subscriptions(self, tenant: str) -> list[Subscription]:
        return (await self.current(tenant)).subscriptions

    async def current(self, tenant: str) -> Subscriptions:
        # The revision is read for every write: one that follows an apply in another process must not miss it.
        revision = await subscriptions.revision(self._db, tenant)
        if not (known := self._known.get(tenant)) or known.revision != revision:
            found = await subscriptions.of_tenant(self._db, tenant)
            agents = await directory.named(self._db, tenant, {one.subscriber.id for one in found}, [Agent])
            active = {agent.id for agent in agents if agent.status == "active"}
            hooks = {hook.id: hook.pattern for hook in await directory.every(self._db, tenant, Hook)}
            known = self._known[tenant] = Subscriptions(tenant, revision, found, active, hooks)
        return known

    async def match(self, current: Subscriptions, events: Sequence[StateEvent]) -> tuple[list[StateEvent], list[Wake]]:
        """The events with `woke` and `skipped` filled in, and their wakes."""
        tenant, known, active = current.tenant, current.subscriptions, current.active_agents
        decided, new_wakes, operations, pacer = [], [], 0, Pacer()
        for event in events:
            if operations > limits.BATCH_OPERATIONS:
                message = (
                    f"the triggers' tests would take more than the limit of {limits.BATCH_OPERATIONS:,} operations"
                )
                raise ApiError(422, "limit.batch_operations", f"{message}; write in smaller batches")
            await pacer.pause_if_due()
            found = [one for one in known if _reaches(event, one)]
            woke, skipped = [], []
            for subscription in found:
                verdict = self._verdict(event, subscription, active, meter := Meter())
                operations += meter.used
                await pacer.pause_if_due()
                if isinstance(verdict, Failure):
                    skipped.append(Skipped(subscriber=subscription.subscriber, reason=verdict))
                elif verdict:
                    woke.append(subscription.subscriber)
                    new_wakes.append(_wake(tenant, event, subscription))
            decided.append(event.model_copy(update={"woke": woke, "skipped": skipped}) if found else event)
        return decided, new_wakes

    def _verdict(self, event: StateEvent, subscription: Subscription, active: set[str], meter: Meter) -> bool | Failure:
        try:
            if subscription.when is not None and not event_values.holds(subscription.when, event, meter):
                return False
        except EvaluationFailed as error:
            return Failure(code="expr.failed", message=str(error))
        if subscription.subscriber.kind == "agent" and subscription.subscriber.id not in active:
            return Failure(code="agent.inactive", message="an inactive agent does not wake")
        if event.trigger_depth >= self._max_depth:
            return Failure(code="state.too_deep", message=f"a chain of writes stops at the depth {self._max_depth}")
        return True


def _reaches(event: StateEvent, subscription: Subscription) -> bool:
    return subscription.only_from in (None, event.actor) and paths.matches(subscription.pattern, event.path)


def _wake(tenant: str, event: StateEvent, subscription: Subscription) -> Wake:
    return Wake(
        tenant=tenant,
        event_id=event.event_id,
        namespace=event.namespace,
        seq=event.seq,
        path=event.path,
        subscriber=subscription.subscriber,
        mode=subscription.mode,
        snapshot=subscription.snapshot,
        trigger_depth=event.trigger_depth,
        queued_at=event.at,
        trace=tracing.traceparent(),
    )


W = TypeVar("W", bound=StrictModel)
_MOST_KEPT = 1024


class Snapshots:
    def __init__(self, services: Services) -> None:
        self._db = services.db
        self._kept = LruCache[str, StrictModel](_MOST_KEPT)

    async def read(self, kind: type[W], name: str) -> W:
        document = self._kept.get(name) or kind.from_stored(await subscriptions.snapshot(self._db, name))
        return cast(W, self._kept.keep(name, document))
