"""The operator's settings: the environment first, then `loopplan.toml`."""

import os
from typing import Annotated, Self

from pydantic import Field, PositiveInt, SecretStr, ValidationError
from pydantic_settings import (
    BaseSettings,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    SettingsError,
    TomlConfigSettingsSource,
)

from loopplan.errors import Refused


class Section(BaseSettings):
    """The settings of one subject. All sections share one prefix and one file."""

    model_config = SettingsConfigDict(env_prefix="LOOPPLAN_", env_ignore_empty=True, extra="ignore", frozen=True)

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return init_settings, env_settings, TomlConfigSettingsSource(settings_cls, _config_file())

    @classmethod
    def load(cls) -> Self:
        try:
            return cls()
        except ValidationError as error:
            prefix = cls.model_config.get("env_prefix", "")
            problems = [f"{prefix}{'.'.join(map(str, e['loc'])).upper()}: {e['msg']}" for e in error.errors()]
            raise Refused(500, "settings.invalid", "; ".join(problems)) from None
        except SettingsError as error:
            raise Refused(500, "settings.invalid", str(error)) from None
        except ValueError as error:
            raise Refused(500, "settings.invalid", f"{_config_file()}: {error}") from None


def _config_file() -> str:
    return os.environ.get("LOOPPLAN_CONFIG", "loopplan.toml")


class StoreSettings(Section):
    mongo_uri: SecretStr


class Settings(StoreSettings):
    secret: Annotated[SecretStr, Field(min_length=16)]
    temporal_address: str = "127.0.0.1:7233"
    temporal_namespace: str = "default"
    temporal_tls: bool = False
    temporal_api_key: SecretStr | None = None
    temporal_ui_url: str | None = None
    task_queue: str = "loopplan"
    max_requests: PositiveInt = 500
    public_url: str = "http://127.0.0.1:8400"
