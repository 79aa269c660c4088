"""Verifies an inbound webhook as its sender documents, and says which delivery it is. Pure."""

import hashlib
import hmac
from base64 import b64encode
from collections.abc import Callable, Mapping
from contextlib import suppress

from loopplan.base import jsontext
from loopplan.base.errors import ApiError
from loopplan.model.channels import signing_key

_TOLERANCE_SECONDS = 300

Headers = Mapping[str, str]
"""By their names in lower case. Each character of a value stands for one byte, as in Latin-1."""


def delivery_id(scheme: str, secret: str, headers: Headers, body: bytes, now: float) -> str:
    """The same for every repeat of a delivery, and made only of what the sender has vouched for. Raises a 401."""
    return _SCHEMES[scheme](secret, headers, body, now) or hashlib.sha256(body).hexdigest()


def _github(secret: str, headers: Headers, body: bytes, now: float) -> None:
    """GitHub signs neither its delivery's id nor a time."""
    expected = "sha256=" + hmac.digest(secret.encode(), body, "sha256").hex()
    _require_match(expected, [headers.get("x-hub-signature-256", "")], "X-Hub-Signature-256")


def _stripe(secret: str, headers: Headers, body: bytes, now: float) -> str | None:
    """Stripe signs each repeat anew, and the body's `id` stays the same."""
    parts = [part.strip().partition("=")[::2] for part in headers.get("stripe-signature", "").split(",")]
    sent_at = dict(parts).get("t", "")
    expected = hmac.digest(secret.encode(), f"{sent_at}.".encode("latin-1") + body, "sha256").hex()
    _require_match(expected, [value for name, value in parts if name == "v1"], "Stripe-Signature")
    _require_recent(sent_at, now)
    with suppress(ValueError, LookupError, TypeError):
        if isinstance(event_id := jsontext.parse(body)["id"], str):
            return event_id
    return None


def _standard(secret: str, headers: Headers, body: bytes, now: float) -> str:
    message_id, sent_at = headers.get("webhook-id", ""), headers.get("webhook-timestamp", "")
    mac = hmac.digest(signing_key(secret), f"{message_id}.{sent_at}.".encode("latin-1") + body, "sha256")
    _require_match(f"v1,{b64encode(mac).decode()}", headers.get("webhook-signature", "").split(), "webhook-signature")
    _require_recent(sent_at, now)
    return message_id


def _bearer(secret: str, headers: Headers, body: bytes, now: float) -> str | None:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    _require_match(secret, [token.strip(" ")] if scheme.lower() == "bearer" else [], "Authorization")
    return headers.get("idempotency-key")


_SCHEMES: dict[str, Callable[[str, Headers, bytes, float], str | None]] = {
    "github": _github,
    "stripe": _stripe,
    "standard": _standard,
    "bearer": _bearer,
}


def _require_match(expected: str, given: list[str], header: str) -> None:
    if not any(hmac.compare_digest(expected.encode(), one.encode("latin-1")) for one in given):
        raise ApiError(401, "hook.signature_invalid", f"the header {header} is missing, or does not match the secret")


def _require_recent(sent_at: str, now: float) -> None:
    if not (sent_at.isascii() and sent_at.isdigit() and abs(now - float(sent_at)) <= _TOLERANCE_SECONDS):
        raise ApiError(401, "hook.timestamp_stale", "the delivery's timestamp is more than five minutes from now")
