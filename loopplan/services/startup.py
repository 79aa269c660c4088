"""Builds a process's services. A wrong setting is therefore refused at start-up, and not at its first use."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from loopplan.agents.mcp_tools import McpTools
from loopplan.agents.metrics import Metrics
from loopplan.agents.model_access import Models
from loopplan.agents.settings import AgentSettings
from loopplan.agents.slots import Slots
from loopplan.base import tracing
from loopplan.base.locks import Locks
from loopplan.base.lru_cache import LruCache
from loopplan.base.settings import Settings
from loopplan.connectors.bulkhead import Bulkhead
from loopplan.connectors.cipher import Cipher, CipherSettings
from loopplan.connectors.notifiers import Notifiers
from loopplan.connectors.oidc import OidcProvider, OidcSettings
from loopplan.connectors.settings import DeliverySettings
from loopplan.infra.fairness import FairShare
from loopplan.services.access import Policies
from loopplan.services.admin.prometheus import Instruments
from loopplan.services.connections import Connections
from loopplan.services.container import Services
from loopplan.services.dialogue.sessions import DialogueSettings
from loopplan.services.directory.keys import Callers
from loopplan.services.directory.operations import encrypt_stored_secrets
from loopplan.services.runs.attempts import Attempts
from loopplan.services.runs.journal import Journal
from loopplan.services.runs.plans import PlanCache
from loopplan.services.runs.start import Backpressure
from loopplan.services.state.matcher import Matcher, Snapshots
from loopplan.services.state.outbox import WakeOutbox
from loopplan.services.usage.budgets import Budgets
from loopplan.services.usage.ledger import Ledger
from loopplan.store.schema import open_database


@asynccontextmanager
async def connect(settings: Settings, *, wait_for_temporal: bool) -> AsyncIterator[Services]:
    async with open_database(settings.mongo_uri.get_secret_value()) as db:
        services = Services(settings, db)
        try:
            services.closing.enter_context(tracing.exporting())
            await services.connect(wait_for_temporal=wait_for_temporal)
            _build(services)
            await encrypt_stored_secrets(services)
            yield services
        finally:
            await services.close()


def _build(services: Services) -> None:
    services.callers = Callers(services)
    services.oidc = OidcProvider(services.settings, OidcSettings.load())
    services.policies = Policies(services)
    services.fair_share = FairShare()
    services.instruments = Instruments()

    services.plans = PlanCache(services)
    services.compiler_locks = Locks()
    services.journal = Journal(services)
    services.attempts = Attempts(services)
    services.backpressure = Backpressure(services.db, services.fair_share)
    services.run_progress = LruCache(64)

    services.matcher = Matcher(services)
    services.snapshots = Snapshots(services)
    services.wake_outbox = WakeOutbox(services)
    services.namespace_locks = Locks()

    services.dialogue_settings = DialogueSettings.load()
    services.delivery_settings = DeliverySettings.load()
    services.agent_settings = AgentSettings.load()
    services.mcp_tools = McpTools(services)
    services.models = Models(services, services.agent_settings)
    services.slots = Slots(services, services.agent_settings)
    services.metrics = Metrics(services)
    services.ledger = Ledger(services)
    services.budgets = Budgets(services)
    services.session_locks = Locks()

    services.notifiers = Notifiers(services, services.delivery_settings)
    services.cipher = Cipher(CipherSettings.load())
    services.connections = Connections(services)
    services.bulkhead = Bulkhead()
    services.agent_cards = LruCache(256)
