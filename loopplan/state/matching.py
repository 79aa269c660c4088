"""Decides, at the write, whom an event wakes."""

from collections.abc import Sequence

from loopplan.agents.profiles import Agent
from loopplan.language.expressions import EvaluationFailed
from loopplan.platform import Platform
from loopplan.shapes import Failure
from loopplan.state import event_values, paths
from loopplan.state.records import Skipped, StateEvent, Subscription, Wake
from loopplan.state.settings import StateSettings
from loopplan.store import directory, subscriptions


class Matcher:
    def __init__(self, platform: Platform) -> None:
        self._db = platform.db
        self._max_depth = StateSettings.load().max_trigger_depth
        self._known: dict[str, tuple[int, list[Subscription]]] = {}

    async def subscriptions(self, tenant: str) -> list[Subscription]:
        # The revision is read for every write: one that follows an apply in another process must not miss it.
        revision = await subscriptions.revision(self._db, tenant)
        known = self._known.get(tenant, (0, []))
        if known[0] != revision:
            known = self._known[tenant] = revision, await subscriptions.of_tenant(self._db, tenant)
        return known[1]

    async def match(self, tenant: str, events: Sequence[StateEvent]) -> tuple[list[StateEvent], list[Wake]]:
        """The events with `woke` and `skipped` filled in, and their wakes."""
        known = await self.subscriptions(tenant)
        reached = [[one for one in known if _reaches(event, one)] for event in events]
        names = {one.subscriber.id for found in reached for one in found if one.subscriber.kind == "agent"}
        agents = await directory.named(self._db, tenant, names, [Agent]) if names else []
        active = {agent.id for agent in agents if agent.status == "active"}

        decided, owed = [], []
        for event, found in zip(events, reached, strict=True):
            woke, skipped = [], []
            for subscription in found:
                verdict = self._verdict(event, subscription, active)
                if isinstance(verdict, Failure):
                    skipped.append(Skipped(subscriber=subscription.subscriber, reason=verdict))
                elif verdict:
                    woke.append(subscription.subscriber)
                    owed.append(_wake(tenant, event, subscription))
            decided.append(event.model_copy(update={"woke": woke, "skipped": skipped}) if found else event)
        return decided, owed

    def _verdict(self, event: StateEvent, subscription: Subscription, active: set[str]) -> bool | Failure:
        try:
            if subscription.when is not None and not event_values.holds(subscription.when, event):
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
    )
