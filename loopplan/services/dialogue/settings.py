"""The operator's settings for dialogue."""

from typing import Annotated

from pydantic import Field, NonNegativeInt, PositiveInt
from pydantic_settings import SettingsConfigDict

from loopplan.base.settings import Section


class DialogueSettings(Section):
    model_config = SettingsConfigDict(env_prefix="AGENT_DIALOGUE_")

    max_turns: PositiveInt = 12
    max_history_tokens: PositiveInt = 8000
    idle_ttl_ms: Annotated[int, Field(ge=1, le=10**12)] = 1_800_000
    max_tokens_per_session: PositiveInt = 50_000
    max_sessions_per_tenant: NonNegativeInt = 100
    max_sessions_per_person: PositiveInt = 10
    max_concurrent_turns_per_person: Annotated[int, Field(ge=1, le=20)] = 3
    sse_heartbeat_ms: NonNegativeInt = 15_000
    result_push_timeout_ms: NonNegativeInt = 30_000
