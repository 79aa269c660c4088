"""Reports a payment to the hook, signed as Stripe signs its events.

Usage: PAYMENTS_HOOK_SECRET=... python3 pay.py HOOK_URL ORDER
"""

import hashlib
import hmac
import json
import os
import sys
import time
from urllib.request import Request, urlopen

url, order = sys.argv[1:]
event = {"id": f"evt_{order}", "type": "payment_intent.succeeded", "data": {"object": {"metadata": {"order": order}}}}
body, now = json.dumps(event).encode(), int(time.time())
signature = hmac.new(os.environ["PAYMENTS_HOOK_SECRET"].encode(), b"%d.%b" % (now, body), hashlib.sha256).hexdigest()
headers = {"Content-Type": "application/json", "Stripe-Signature": f"t={now},v1={signature}"}
with urlopen(Request(url, body, headers)) as response:
    print(response.read().decode())
