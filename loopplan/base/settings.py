"""The operator's settings: the environment first, then `loopplan.toml`."""

import os
import ssl
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, FilePath, PositiveInt, SecretStr, ValidationError, ValidationInfo, field_validator
from pydantic_settings import (
    BaseSettings,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    SettingsError,
    TomlConfigSettingsSource,
)

from loopplan.base.errors import ApiError
from loopplan.base.shapes import describe_problem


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
            problems = [
                f"{prefix}{'.'.join(map(str, e['loc'])).upper()}: {describe_problem(e)}" for e in error.errors()
            ]
            raise ApiError(500, "settings.invalid", "; ".join(problems)) from None
        except SettingsError as error:
            raise ApiError(500, "settings.invalid", str(error)) from None
        except ValueError as error:
            raise ApiError(500, "settings.invalid", f"{_config_file()}: {error}") from None


def _config_file() -> str:
    return os.environ.get("LOOPPLAN_CONFIG", "loopplan.toml")


class StoreSettings(Section):
    mongo_uri: SecretStr


class Settings(StoreSettings):
    secret: Annotated[SecretStr, Field(min_length=16)]
    temporal_address: str = "127.0.0.1:7233"
    temporal_namespace: str = "default"
    temporal_tls: bool = False
    temporal_tls_ca_file: FilePath | None = None
    temporal_tls_cert_file: FilePath | None = None
    temporal_tls_key_file: FilePath | None = Field(None, validate_default=True)
    temporal_tls_server_name: str | None = None
    temporal_api_key: SecretStr | None = None
    temporal_ui_url: str | None = None
    task_queue: str = "loopplan"
    max_requests: PositiveInt = 500
    public_url: str = "http://127.0.0.1:8400"

    # Temporal's client reports an unusable file as a failure to connect, which would be retried for ever.
    @field_validator("temporal_tls_ca_file")
    @classmethod
    def _holds_certificates(cls, file: Path | None) -> Path | None:
        try:
            if file:
                ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(file)
        except OSError as error:
            raise ValueError(f"cannot read PEM certificates from {file}: {error.strerror}") from None
        return file

    @field_validator("temporal_tls_key_file")
    @classmethod
    def _belongs_to_the_certificate(cls, key: Path | None, info: ValidationInfo) -> Path | None:
        # The certificate is absent from `data` if it has been refused itself.
        certificate = info.data.get("temporal_tls_cert_file", key)
        if (certificate is None) != (key is None):
            raise ValueError("set both LOOPPLAN_TEMPORAL_TLS_CERT_FILE and LOOPPLAN_TEMPORAL_TLS_KEY_FILE, or neither")
        try:
            if key and certificate and "temporal_tls_cert_file" in info.data:
                ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_cert_chain(certificate, key, password="")
        except OSError as error:
            raise ValueError(f"expected the unencrypted PEM key of {certificate}: {error.strerror}") from None
        return key
