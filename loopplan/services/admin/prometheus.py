"""Prometheus metrics: each process's own, and those of the whole installation, which are read from MongoDB."""

import asyncio
import hmac
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated

from prometheus_client import CollectorRegistry, Histogram, Metric, ProcessCollector, generate_latest, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from pydantic import Field, SecretStr

from loopplan.base import clock
from loopplan.base.errors import ApiError
from loopplan.base.settings import Section
from loopplan.model.state import Lag
from loopplan.model.usage import Usage
from loopplan.services.container import Services
from loopplan.services.recovery.wake_operations import outbox_lag
from loopplan.store import metrics, usage

_SECONDS = (0.005, 0.025, 0.1, 0.25, 1, 5, 15, 60)


class MetricsSettings(Section):
    metrics_token: Annotated[SecretStr, Field(min_length=16)] | None = None
    """Reads the API's `/metrics` for all tenants."""
    metrics_port: Annotated[int, Field(ge=1, le=65535)] | None = None
    """Where a worker serves its own. They name no tenant, and take no key."""
    metrics_host: str = "127.0.0.1"


class Instruments:
    """This process's metrics."""

    def __init__(self) -> None:
        self.settings = MetricsSettings.load()
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.requests = self._timer("http_request", "Time until a response begins", "method", "route", "status")
        self.activities = self._timer("activity", "Time that an activity's attempt takes", "activity", "outcome")
        self.attempts = self._timer("attempt", "Time that one attempt at a step's effect takes", "kind", "outcome")

    def _timer(self, name: str, meaning: str, *labels: str) -> Histogram:
        return Histogram(f"loopplan_{name}_seconds", meaning, labels, registry=self.registry, buckets=_SECONDS)

    @contextmanager
    def on_own_port(self) -> Iterator[None]:
        """Serve them for the length of the block, if a port is set."""
        host, port = self.settings.metrics_host, self.settings.metrics_port
        if port is None:
            yield
            return
        try:
            server, _ = start_http_server(port, host, self.registry)
        except OSError as error:
            message = f"cannot serve metrics on {host}:{port}: {error.strerror}; see LOOPPLAN_METRICS_PORT"
            raise ApiError(500, "port.taken", message) from None
        with server:
            try:
                yield
            finally:
                server.shutdown()


async def scrape(services: Services, bearer: str) -> bytes:
    """The operator's token sees every tenant, and an admin's key its own."""
    instruments, db, tenant = services.instruments, services.db, None
    token = instruments.settings.metrics_token
    if not (token and hmac.compare_digest(token.get_secret_value().encode(), bearer.encode())):
        caller = await services.callers.by_key(bearer)
        caller.require("admin")
        tenant = caller.tenant
    tenants = [tenant] if tenant else await metrics.tenants(db)
    inboxes, totals, wakes, runs = await asyncio.gather(
        metrics.inboxes(db, tenant), metrics.runtime_totals(db, tenants), outbox_lag(services), metrics.runs_lag(db)
    )
    await services.ledger.add_up()
    spent = await usage.by_tenant_and_model(db, tenants)
    shared = _Installation(tenants, inboxes, totals, {"wakes": wakes, "runs": runs}, spent)
    return generate_latest(instruments.registry) + generate_latest(shared)


@dataclass(frozen=True)
class _Installation:
    tenants: list[str]
    inboxes: list[metrics.Inbox]
    runtime_totals: dict[str, Counter[str]]
    outboxes: dict[str, Lag]
    spent: dict[tuple[str, str], Usage]

    def collect(self) -> Iterator[Metric]:
        yield from self._open_steps("approval", [inbox for inbox in self.inboxes if inbox.of_a_member])
        yield from self._open_steps("callback", [inbox for inbox in self.inboxes if not inbox.of_a_member])
        pending = GaugeMetricFamily("loopplan_outbox_pending", "Records that an outbox holds", labels=["outbox"])
        oldest = GaugeMetricFamily("loopplan_outbox_lag_seconds", "How long the oldest has waited", labels=["outbox"])
        for name, lag in self.outboxes.items():
            pending.add_metric([name], lag.pending)
            oldest.add_metric([name], lag.oldest_seconds)
        runs = CounterMetricFamily("loopplan_agent_runs", "Runs of the AgentRuntime", labels=["tenant", "outcome"])
        tokens = CounterMetricFamily("loopplan_agent_tokens", "Tokens that those runs used", labels=["tenant"])
        for tenant in self.tenants:
            counts = self.runtime_totals.get(tenant, Counter())
            tokens.add_metric([tenant], counts["tokens"])
            for outcome in ("success", "failure", "cancelled"):
                runs.add_metric([tenant, outcome], counts[outcome])
        yield from (pending, oldest, runs, tokens, *self._usage())

    def _usage(self) -> list[Metric]:
        labels = ["tenant", "model"]
        calls = CounterMetricFamily("loopplan_model_calls", "Calls to models", labels=labels)
        tokens = CounterMetricFamily("loopplan_model_tokens", "Tokens that they used", labels=[*labels, "kind"])
        cost = CounterMetricFamily("loopplan_model_cost_usd", "Cost of those whose price is known", labels=labels)
        for names, used in self.spent.items():
            calls.add_metric(names, used.calls)
            tokens.add_metric([*names, "prompt"], used.prompt_tokens)
            tokens.add_metric([*names, "completion"], used.completion_tokens)
            if used.cost_usd is not None or used.known_cost_usd:
                cost.add_metric(names, used.known_cost_usd)
        return [calls, tokens, cost]

    def _open_steps(self, kind: str, inboxes: list[metrics.Inbox]) -> Iterator[Metric]:
        counts, ages, now = Counter[str](), dict[str, float](), clock.now()
        for inbox in inboxes:
            counts[inbox.tenant] += inbox.items
            ages[inbox.tenant] = max(ages.get(inbox.tenant, 0), (now - inbox.oldest).total_seconds())
        count = GaugeMetricFamily(f"loopplan_open_{kind}s", f"Open {kind}s", labels=["tenant"])
        age = GaugeMetricFamily(f"loopplan_oldest_{kind}_seconds", f"Age of the oldest open {kind}", labels=["tenant"])
        for tenant in self.tenants:
            count.add_metric([tenant], counts[tenant])
            age.add_metric([tenant], ages.get(tenant, 0))
        yield from (count, age)
