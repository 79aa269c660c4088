"""Encrypts the secrets that tenants store, under the operator's keys."""

import base64
import hashlib
from typing import Annotated, Any, TypeVar

from cryptography.fernet import Fernet, InvalidToken
from pydantic import Field, SecretStr, field_validator
from pydantic_settings import NoDecode

from loopplan.base import jsontext
from loopplan.base.errors import ApiError
from loopplan.base.settings import Section
from loopplan.connectors.failures import DeliveryFailed
from loopplan.model.channels import public_part
from loopplan.model.directory import Listed
from loopplan.model.secrets import ENCRYPTED, secrets_in

L = TypeVar("L", bound=Listed)


class CipherSettings(Section):
    encryption_keys: Annotated[list[Annotated[SecretStr, Field(min_length=32)]], NoDecode] = []
    """The first encrypts. The others only decrypt, so that a key can be rotated."""

    @field_validator("encryption_keys", mode="before")
    @classmethod
    def _split(cls, value: Any) -> Any:
        return value.replace(",", " ").split() if isinstance(value, str) else value


class Cipher:
    def __init__(self, settings: CipherSettings) -> None:
        keys = [hashlib.sha256(key.get_secret_value().encode()).digest() for key in settings.encryption_keys]
        self._keys = {hashlib.sha256(key).hexdigest()[:8]: Fernet(base64.urlsafe_b64encode(key)) for key in keys}
        self.key_id = next(iter(self._keys), None)

    def encrypted(self, document: L, *, was_stored: bool = False) -> L:
        """The document with each of its secrets under the first key."""
        written = document.model_dump(mode="json", exclude_unset=True)
        for holder, key, _ in secrets_in(written, document.secret_paths):
            if self.key_id is None:
                message = "a secret cannot be stored until the operator sets LOOPPLAN_ENCRYPTION_KEYS"
                raise ApiError(422, "secret.no_key", message)
            plain = self.decrypt(holder[key]) if was_stored else holder[key]
            ciphertext = self._keys[self.key_id].encrypt(plain.encode()).decode()
            holder[key] = f"{ENCRYPTED}{self.key_id} {ciphertext}" + (
                f" {public_part(plain)}" if key == "webhook" else ""
            )
        return type(document).from_stored(jsontext.dumps(written))

    def decrypt(self, stored: str) -> str:
        """A secret that release 0.1.0 stored is plain text, and comes back as it is."""
        if not stored.startswith(ENCRYPTED):
            return stored
        key_id, ciphertext = stored.split()[1:3]
        try:
            return self._keys[key_id].decrypt(ciphertext).decode()
        except (KeyError, InvalidToken):
            message = "a secret was encrypted under a key that is not in LOOPPLAN_ENCRYPTION_KEYS"
            raise DeliveryFailed("secret.unreadable", message, retryable=True, sent=False) from None
