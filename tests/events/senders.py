"""The headers that each kind of sender puts on a delivery. None of this uses loopplan's own code."""

import hashlib
import hmac
import time
from datetime import UTC, datetime

from standardwebhooks import Webhook

from tests.support.outside import SECRET


def _hex_mac(secret, message):
    return hmac.new(secret.encode(), message, hashlib.sha256).hexdigest()


def github(body, delivery="1", secret=SECRET, age=0):
    return {"X-Hub-Signature-256": f"sha256={_hex_mac(secret, body)}", "X-GitHub-Delivery": delivery}


def stripe(body, delivery="1", secret=SECRET, age=0):
    sent_at = int(time.time() - age)
    return {"Stripe-Signature": f"t={sent_at},v1={_hex_mac(secret, b'%d.%b' % (sent_at, body))}"}


def standard(body, delivery="1", secret=SECRET, age=0):
    sent_at = int(time.time() - age)
    signature = Webhook(secret).sign(delivery, datetime.fromtimestamp(sent_at, UTC), body.decode())
    return {"webhook-id": delivery, "webhook-timestamp": str(sent_at), "webhook-signature": signature}


def bearer(body, delivery="1", secret=SECRET, age=0):
    return {"Authorization": f"Bearer {secret}", "Idempotency-Key": delivery}


SENDERS = {"github": github, "stripe": stripe, "standard": standard, "bearer": bearer}
