"""Ways to reach a member or a scope outside loopplan. Pure."""

import base64
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    Discriminator,
    Field,
    StringConstraints,
    Tag,
)

from loopplan.base import jsontext
from loopplan.base.shapes import Name, StrictModel
from loopplan.model.secrets import ENCRYPTED, MAY_BE_ENCRYPTED

_SHORTEST_KEY = 16


def _web_address(text: str) -> str:
    try:
        parts = urlsplit(text)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        # Its own message may quote the URL, which may hold a secret.
        usable = False
    if not usable or not text.isprintable() or " " in text:
        raise ValueError("expected an http or https URL")
    if "@" in parts.netloc:
        raise ValueError("a URL cannot hold a user name or a password")
    return text


def signing_key(secret: str) -> bytes:
    text = secret.removeprefix("whsec_").rstrip("=")
    return base64.b64decode(text + "=" * (-len(text) % 4), validate=True)


def check_signing_secret(text: str) -> str:
    try:
        if len(signing_key(text)) >= _SHORTEST_KEY:
            return text
    except ValueError:
        pass
    raise ValueError(
        f"expected at least {_SHORTEST_KEY} bytes in base64, as from `echo whsec_$(openssl rand -base64 32)`"
    )


def _one_line(text: str) -> str:
    if not text.strip() or not text.isprintable():
        raise ValueError("expected one line of text")
    return text


Url = Annotated[str, StringConstraints(max_length=2048), AfterValidator(_web_address)]
SigningSecret = Annotated[
    str, StringConstraints(max_length=256), AfterValidator(check_signing_secret), MAY_BE_ENCRYPTED
]


def origin(url: str) -> str:
    """The part of a URL that may be shown. With many services, the rest is what lets one post."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc}"


def public_part(url: str) -> str:
    """What stays readable of a webhook's URL when it is encrypted: a digest, and its origin."""
    return url.split(" ", 3)[3] if url.startswith(ENCRYPTED) else f"{jsontext.digest(url)[:10]} {origin(url)}"


class WebhookChannel(StrictModel):
    webhook: Annotated[Url, MAY_BE_ENCRYPTED] = Field(repr=False)
    secret: SigningSecret = Field(repr=False)


class NotifierChannel(StrictModel):
    notifier: Name
    """One of the operator's Apprise URLs, by name."""
    to: Annotated[str, StringConstraints(max_length=256), AfterValidator(_one_line)] | None = None


def _kind(value: Any) -> str | None:
    keys = value if isinstance(value, dict) else getattr(value, "model_fields_set", ())
    return "Webhook" if "webhook" in keys else "Notifier" if "notifier" in keys else None


Channel = Annotated[
    Annotated[WebhookChannel, Tag("Webhook")] | Annotated[NotifierChannel, Tag("Notifier")],
    Discriminator(
        _kind,
        custom_error_type="channel_kind",
        custom_error_message="expected {webhook: URL, secret: SECRET} or {notifier: NAME, to: ADDRESS}",
    ),
]


def channel_identity(channel: Channel) -> str:
    """Names a channel by where it leads, whatever its place in a list and its secret, and gives nothing of it away."""
    if isinstance(channel, WebhookChannel):
        return f"webhook-{public_part(channel.webhook).split()[0]}"
    return f"notifier-{jsontext.digest([channel.notifier, channel.to])[:10]}"
