"""The operator's settings for models, the runtime's limits and dialogue."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, SecretStr
from pydantic_settings import SettingsConfigDict

from loopplan.base.settings import Section
from loopplan.base.shapes import JsonObject


class Price(BaseModel):
    """In dollars for a million tokens."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    input: Annotated[float, Field(ge=0, le=100_000)]
    output: Annotated[float, Field(ge=0, le=100_000)]


class ModelEntry(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    model: str
    """A LiteLLM name."""
    api_base: str | None = None
    api_key: SecretStr | None = None
    json_schema: bool = False
    stream: bool = True
    tools: bool = True
    params: JsonObject = {}
    """Passed on to LiteLLM, such as `max_tokens`."""
    price: Price | None = None


class AgentSettings(Section):
    model_config = SettingsConfigDict(env_prefix_target="all")

    model: str | None = None
    model_api_base: str | None = None
    model_api_key: SecretStr | None = None
    model_takes_json_schema: bool = Field(default=False, validation_alias="model_json_schema")
    model_stream: bool = True
    model_tools: bool = True
    model_params: JsonObject = {}
    model_price: Price | None = None
    models: dict[str, ModelEntry] = {}
    agent_concurrency: PositiveInt = 10
    tenant_concurrency: PositiveInt = 20
    agent_lease_seconds: Annotated[float, Field(ge=1, le=3600)] = 10

    def entries(self) -> dict[str, ModelEntry]:
        """Every model by its name. `model` names the default: one of `models`, or else a model of its own."""
        if not self.model:
            return self.models
        default = ModelEntry(
            model=self.model,
            api_base=self.model_api_base,
            api_key=self.model_api_key,
            json_schema=self.model_takes_json_schema,
            stream=self.model_stream,
            tools=self.model_tools,
            params=self.model_params,
            price=self.model_price,
        )
        return {self.model: default} | self.models
