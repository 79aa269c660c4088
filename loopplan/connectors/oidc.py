"""The operator's OpenID Connect provider, through Authlib: the authorization code flow with PKCE, state and a nonce.

Its address is the operator's own setting and may be on a private network, so the guard on tenants' addresses is not
applied to it.
"""

import base64
import hmac
import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from cryptography.fernet import Fernet, InvalidToken
from pydantic import Field, SecretStr, ValidationInfo, field_validator

from loopplan.base import lazy_imports
from loopplan.base.errors import ApiError
from loopplan.base.settings import Section, Settings
from loopplan.base.shapes import Model
from loopplan.model.access import Account
from loopplan.model.channels import Url

if TYPE_CHECKING:
    from authlib.integrations.starlette_client import StarletteOAuth2App

log = logging.getLogger(__name__)

CALLBACK_PATH = "/sign-in/oidc/callback"
ATTEMPT_SECONDS = 15 * 60
_METADATA_SECONDS = 60 * 60
_TIMEOUT_SECONDS = 10


class OidcSettings(Section):
    oidc_issuer: Url | None = None
    oidc_client_id: str | None = Field(None, validate_default=True)
    oidc_client_secret: SecretStr | None = Field(None, validate_default=True)

    @field_validator("oidc_issuer")
    @classmethod
    def _is_https(cls, issuer: str | None) -> str | None:
        parts = urlsplit(issuer or "https:")
        if parts.scheme != "https" and parts.hostname not in ("localhost", "127.0.0.1", "::1"):
            raise ValueError("expected an https URL; http is allowed only for localhost")
        return issuer

    @field_validator("oidc_client_id", "oidc_client_secret")
    @classmethod
    def _goes_with_the_issuer(cls, value: object, info: ValidationInfo) -> object:
        # The issuer is absent from `data` if it has been refused itself.
        if (info.data.get("oidc_issuer", value) is None) != (value is None):
            raise ValueError("set the issuer, the client's id and the client's secret together")
        return value


class Attempt(Model):
    """One trip to the provider. The browser keeps it, encrypted, so that a stranger's request stores nothing."""

    state: str
    nonce: str
    code_verifier: str
    target: str
    """The page to go to afterwards."""


class OidcProvider:
    def __init__(self, settings: Settings, oidc: OidcSettings) -> None:
        self._oidc = oidc
        self.issuer = oidc.oidc_issuer or ""
        """Empty if the operator has set no provider."""
        self._redirect_uri = settings.public_url.rstrip("/") + CALLBACK_PATH
        key = hmac.digest(settings.secret.get_secret_value().encode(), b"oidc attempt", "sha256")
        self._fernet = Fernet(base64.urlsafe_b64encode(key))
        self._client: StarletteOAuth2App | None = None
        self._expires = 0.0

    async def begin(self, target: str) -> tuple[str, str, str]:
        """The provider's URL to send the browser to, the state, and the sealed attempt for the browser to keep."""
        client = await self._current_client()
        with _translated_errors():
            await self._check_issuer(client)
            made = await client.create_authorization_url(self._redirect_uri)
        attempt = Attempt(**made, target=target)
        return made["url"], attempt.state, self._fernet.encrypt(attempt.model_dump_json().encode()).decode()

    def attempt(self, sealed: str, state: str) -> Attempt:
        """The attempt that this browser began with this state."""
        try:
            attempt = Attempt.model_validate_json(self._fernet.decrypt(sealed.encode(), ATTEMPT_SECONDS))
        except InvalidToken:
            attempt = None
        if not attempt or not hmac.compare_digest(attempt.state.encode(), state.encode()):
            raise ApiError(
                403, "sign_in.expired", "this sign-in has expired or was begun in another browser; try again"
            )
        return attempt

    async def finish(self, attempt: Attempt, reply: Mapping[str, str]) -> Account:
        """`reply` is the query with which the provider sent the browser back."""
        if not reply.get("code"):
            log.warning("the OIDC provider gave no code: %r", reply.get("error", "")[:100])
            raise ApiError(403, "sign_in.denied", "your sign-in provider did not let you in")
        client = await self._current_client()
        with _translated_errors():
            await self._check_issuer(client)
            token = await client.fetch_access_token(
                self._redirect_uri, code=reply["code"], code_verifier=attempt.code_verifier
            )
            # By itself, Authlib accepts another audience if `azp` names this client.
            expected = {"iss": self.issuer, "aud": self._oidc.oidc_client_id}
            options = {claim: {"essential": True, "values": [value]} for claim, value in expected.items()}
            claims = await client.parse_id_token(token, attempt.nonce, options)
            if not claims or not (subject := claims["sub"]):
                raise ValueError("it sent no ID token with a subject")
            if "email_verified" not in claims and "userinfo_endpoint" in client.server_metadata:
                # Some providers keep the address out of the ID token.
                claims = await client.userinfo(token=token)
                if claims["sub"] != subject:
                    raise ValueError("its user info is about another subject than its ID token")
            verified = claims.get("email_verified") is True or claims.get("email_verified") == "true"
            return Account(issuer=self.issuer, subject=subject, email=claims.get("email") if verified else None)

    async def _check_issuer(self, client: "StarletteOAuth2App") -> None:
        if (named := (await client.load_server_metadata())["issuer"]) != self.issuer:
            # Its metadata is fetched again next time, in case that is what gets corrected.
            self._client = None
            raise ValueError(f"it calls itself {named}, and LOOPPLAN_OIDC_ISSUER is {self.issuer}")

    async def _current_client(self) -> "StarletteOAuth2App":
        """Authlib keeps the provider's metadata and keys for good, so a new client is made from time to time."""
        if not self.issuer:
            raise ApiError(404, "not_found", "the operator has not set up single sign-on")
        if not self._client or time.monotonic() > self._expires:
            self._client = await lazy_imports.off_the_loop(self._new_client)
            self._expires = time.monotonic() + _METADATA_SECONDS
        return self._client

    def _new_client(self) -> "StarletteOAuth2App":
        import httpx2
        from authlib.integrations.starlette_client import StarletteIntegration, StarletteOAuth2App

        secret = self._oidc.oidc_client_secret
        return StarletteOAuth2App(
            StarletteIntegration("oidc"),
            client_id=self._oidc.oidc_client_id,
            client_secret=secret and secret.get_secret_value(),
            server_metadata_url=f"{self.issuer.rstrip('/')}/.well-known/openid-configuration",
            client_kwargs={
                "scope": "openid email",
                "code_challenge_method": "S256",
                "timeout": _TIMEOUT_SECONDS,
                "verify": httpx2.create_ssl_context(),
            },
        )


@contextmanager
def _translated_errors() -> Iterator[None]:
    """The cause goes to the operator's log. It may name private addresses, and the visitor is still a stranger."""
    import httpx2
    from authlib.common.errors import AuthlibBaseError
    from joserfc.errors import JoseError

    try:
        yield
    except httpx2.HTTPError as error:
        log.warning("the OIDC provider cannot be used: %r", error)
        raise ApiError(503, "sign_in.provider_unavailable", "the sign-in provider cannot be reached") from None
    # Authlib raises the last three for a reply that is not JSON, or that lacks something.
    except (AuthlibBaseError, JoseError, ValueError, KeyError, RuntimeError) as error:
        log.warning("the OIDC provider's reply was refused: %r", str(error)[:500])
        message = "the sign-in provider's reply was refused; the server's log has the reason"
        raise ApiError(403, "sign_in.provider_refused", message) from None
