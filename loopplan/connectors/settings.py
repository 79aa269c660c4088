"""The operator's settings for what leaves the process."""

from typing import Annotated, Any

from pydantic import Field, IPvAnyNetwork, SecretStr, field_validator
from pydantic_settings import NoDecode

from loopplan.base.settings import Section


class DeliverySettings(Section):
    allowed_networks: Annotated[list[IPvAnyNetwork], NoDecode] = []
    delivery_timeout_seconds: Annotated[float, Field(gt=0, le=60)] = 15
    notifiers: dict[str, SecretStr] = {}
    """Apprise URLs, by the names that channels use."""

    @field_validator("allowed_networks", mode="before")
    @classmethod
    def _split(cls, value: Any) -> Any:
        return value.replace(",", " ").split() if isinstance(value, str) else value
