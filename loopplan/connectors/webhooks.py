"""Webhooks, signed as Standard Webhooks has it."""

from typing import TYPE_CHECKING

from standardwebhooks import Webhook

from loopplan.base import clock
from loopplan.connectors.failures import bad_status
from loopplan.model.channels import origin, signing_key

if TYPE_CHECKING:
    from loopplan.connectors.http_client import GuardedHttpClient


async def post(http: "GuardedHttpClient", url: str, secret: str | None, message_id: str, body: str) -> None:
    """Make one attempt. Raises DeliveryFailed unless the status is 2xx; the response's body is never read."""
    now = clock.now()
    headers = {
        "content-type": "application/json",
        "webhook-id": message_id,
        "webhook-timestamp": str(int(now.timestamp())),
    }
    if secret:
        headers["webhook-signature"] = Webhook(signing_key(secret)).sign(message_id, now, body)
    async with http.request("POST", url, headers, body.encode(), http.timeout_seconds) as response:
        if not 200 <= response.status < 300:
            raise bad_status(origin(url), response.status, response.headers.get("retry-after"))
