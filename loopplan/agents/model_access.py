"""The operator's models by name, and the one import of LiteLLM."""

import asyncio
import logging
import os
import warnings
from collections.abc import Iterable
from functools import partial
from typing import Any

from loopplan.agents.providers import Provider
from loopplan.agents.settings import AgentSettings, ModelEntry
from loopplan.base import lazy_imports, limits
from loopplan.base.errors import ApiError
from loopplan.infra.platform import Platform


def import_litellm(entries: Iterable[ModelEntry]) -> Any:
    # Without these, importing it fetches a price list and reads a `.env` file.
    os.environ.update(LITELLM_LOCAL_MODEL_COST_MAP="True", LITELLM_OFFLINE_MODE="true", LITELLM_MODE="PRODUCTION")
    import litellm
    import openai.resources.chat  # noqa: F401 - else the first call imports it, on the event loop

    litellm.suppress_debug_info = True
    litellm.redact_messages_in_exceptions = True
    litellm.turn_off_message_logging = True
    litellm.disable_token_counter = True
    # It would take a long rule of dashes for a model in a loop. Budgets deal with those.
    litellm.REPEATED_STREAMING_CHUNK_LIMIT = limits.VALUE_BYTES  # type: ignore[attr-defined]
    # Its log lines quote providers' errors, and those quote prompts.
    logging.getLogger("LiteLLM").disabled = True
    # Its warnings about a reply of an unusual shape quote the reply.
    warnings.filterwarnings("ignore", "Pydantic serializer warnings", UserWarning)
    for entry in entries:
        provider, _, name = entry.model.partition("/")
        if provider in ("ollama", "ollama_chat"):
            # It asks Ollama about a model that is not in its price list, with a request that blocks the event loop.
            facts = {"litellm_provider": provider, "mode": "chat", "supports_function_calling": True}
            for key in (entry.model, f"{provider}/{name}:latest"):
                litellm.model_cost.setdefault(key, facts | {"input_cost_per_token": 0, "output_cost_per_token": 0})
    return litellm


class Models:
    """The operator's models. LiteLLM takes seconds to import, so that happens on a thread, and only if there is one."""

    def __init__(self, platform: Platform, settings: AgentSettings) -> None:
        self._settings = settings
        self._entries = self._settings.entries()
        self._providers: dict[str, Provider] = {}
        # A filter that LiteLLM sets on its thread is lost if another thread is inside `catch_warnings` just then.
        warnings.filterwarnings("ignore", ".*using the `ReadOnly` qualifier", UserWarning)
        load = partial(import_litellm, self._entries.values())
        self._litellm = platform.spawn(lazy_imports.off_the_loop(load)) if self._entries else None
        platform.closing.push_async_callback(self._close)

    def require(self, name: str | None) -> str:
        """The name of the model that a profile or a node means."""
        chosen = name or self._settings.model
        if not chosen:
            way_out = "set LOOPPLAN_MODEL to a LiteLLM name, or try things out with `loopplan dev --local-model`"
            raise ApiError(503, "model_not_configured", f"no model is configured: {way_out}")
        if chosen not in self._entries:
            raise ApiError(503, "model_not_configured", f'there is no model "{chosen}": add it to loopplan.toml')
        return chosen

    async def get(self, name: str | None) -> Provider:
        chosen = self.require(name)
        if chosen not in self._providers:
            assert self._litellm is not None
            litellm = await asyncio.shield(self._litellm)
            self._providers.setdefault(chosen, Provider(litellm, chosen, self._entries[chosen]))
        return self._providers[chosen]

    async def _close(self) -> None:
        if self._providers and self._litellm:
            await self._litellm.result().close_litellm_async_clients()
