"""Webhooks, signed as Standard Webhooks has it."""

from standardwebhooks import Webhook

from loopplan import clock, importing
from loopplan.delivery.failures import bad_status
from loopplan.delivery.settings import delivery_settings
from loopplan.directory.channels import origin, signing_key
from loopplan.platform import Platform


async def post(platform: Platform, url: str, secret: str | None, message_id: str, body: str) -> None:
    """Make one attempt. Raises Undelivered unless the status is 2xx; the response's body is never read."""
    await importing.preload("loopplan.delivery.dialling")
    from loopplan.delivery.dialling import Dialler

    now = clock.now()
    headers = {
        "content-type": "application/json",
        "webhook-id": message_id,
        "webhook-timestamp": str(int(now.timestamp())),
    }
    if secret:
        headers["webhook-signature"] = Webhook(signing_key(secret)).sign(message_id, now, body)
    seconds = platform.part(delivery_settings).delivery_timeout_seconds
    async with platform.part(Dialler).request("POST", url, headers, body.encode(), seconds) as response:
        if not 200 <= response.status < 300:
            raise bad_status(origin(url), response.status, response.headers.get("retry-after"))
