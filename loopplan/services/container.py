"""Everything that an operation may need. `startup.py` builds it once for each process, and it is passed in."""

from typing import TYPE_CHECKING

from loopplan.base import lazy_imports
from loopplan.infra.platform import Platform

if TYPE_CHECKING:
    # Only the types are imported, because several of these modules take `Services` themselves.
    from loopplan.agents.mcp_tools import McpTools
    from loopplan.agents.metrics import Metrics
    from loopplan.agents.model_access import Models
    from loopplan.agents.settings import AgentSettings
    from loopplan.agents.slots import Slots
    from loopplan.base.locks import Locks
    from loopplan.base.lru_cache import LruCache
    from loopplan.connectors.a2a.client import Cards
    from loopplan.connectors.bulkhead import Bulkhead
    from loopplan.connectors.cipher import Cipher
    from loopplan.connectors.http_client import GuardedHttpClient
    from loopplan.connectors.notifiers import Notifiers
    from loopplan.connectors.oidc import OidcProvider
    from loopplan.connectors.settings import DeliverySettings
    from loopplan.infra.fairness import FairShare
    from loopplan.services.access import Policies
    from loopplan.services.admin.prometheus import Instruments
    from loopplan.services.connections import Connections
    from loopplan.services.dialogue.sessions import DialogueSettings
    from loopplan.services.directory.keys import Callers
    from loopplan.services.runs.attempts import Attempts
    from loopplan.services.runs.journal import Journal
    from loopplan.services.runs.overview import RunProgress
    from loopplan.services.runs.plans import PlanCache
    from loopplan.services.runs.start import Backpressure
    from loopplan.services.state.matcher import Matcher, Snapshots
    from loopplan.services.state.outbox import WakeOutbox
    from loopplan.services.usage.budgets import Budgets
    from loopplan.services.usage.ledger import Ledger


class Services(Platform):
    callers: "Callers"
    oidc: "OidcProvider"
    policies: "Policies"
    fair_share: "FairShare"
    instruments: "Instruments"

    plans: "PlanCache"
    compiler_locks: "Locks"
    journal: "Journal"
    attempts: "Attempts"
    backpressure: "Backpressure"
    run_progress: "LruCache[str, RunProgress]"

    matcher: "Matcher"
    snapshots: "Snapshots"
    wake_outbox: "WakeOutbox"
    namespace_locks: "Locks"

    agent_settings: "AgentSettings"
    models: "Models"
    mcp_tools: "McpTools"
    slots: "Slots"
    metrics: "Metrics"
    ledger: "Ledger"
    budgets: "Budgets"
    dialogue_settings: "DialogueSettings"
    session_locks: "Locks"

    delivery_settings: "DeliverySettings"
    notifiers: "Notifiers"
    cipher: "Cipher"
    connections: "Connections"
    bulkhead: "Bulkhead"
    agent_cards: "Cards"
    _http: "GuardedHttpClient | None" = None

    async def http(self) -> "GuardedHttpClient":
        """This one is built on first use, because importing aiohttp would slow every process's start."""
        await lazy_imports.preload("loopplan.connectors.http_client")
        from loopplan.connectors.http_client import GuardedHttpClient

        self._http = self._http or GuardedHttpClient(self, self.delivery_settings)
        return self._http
