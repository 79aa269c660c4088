"""An outside agent that pays each order's refund once. A row in a SQLite file stands for the payment.

Usage: LOOPPLAN_API_KEY=THE_PAYERS_KEY python payer.py LEDGER_FILE
"""

import json
import os
import sqlite3
import sys
import time
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import Request, urlopen


def call(path: str, body: object = None) -> Any:
    url = os.environ.get("LOOPPLAN_URL", "http://127.0.0.1:8400") + path
    headers = {"Authorization": f"Bearer {os.environ['LOOPPLAN_API_KEY']}", "Content-Type": "application/json"}
    with urlopen(Request(url, json.dumps(body).encode() if body else None, headers), timeout=90) as response:
        return json.load(response)


def pay(ledger: sqlite3.Connection, order: str, cents: int) -> dict[str, Any]:
    # The key is the order, never a run's or a step's id: a second request for one order is a new run.
    with ledger:
        ledger.execute("INSERT OR IGNORE INTO refunds (order_number, cents) VALUES (?, ?)", (order, cents))
    number, paid = ledger.execute("SELECT id, cents FROM refunds WHERE order_number = ?", (order,)).fetchone()
    if paid != cents:
        return {"error": {"code": "refund.already_paid", "message": f"{paid} cents were refunded for this order"}}
    return {"output": {"paymentId": f"pay-{number}"}}


def serve(ledger: sqlite3.Connection) -> None:
    for item in call("/api/inbox?wait=60")["items"]:
        outcome = pay(ledger, item["input"]["order"], item["input"]["cents"])
        # If the callback is lost the item stays in the inbox, and the ledger gives the same outcome again.
        step = f"/api/runs/{quote(item['runId'])}/steps/{quote(item['stepId'])}"
        call(f"{step}/callback", outcome | {"idempotencyKey": "payment"})
        print(item["input"]["order"], json.dumps(outcome), flush=True)


def main() -> None:
    if len(sys.argv) != 2 or "LOOPPLAN_API_KEY" not in os.environ:
        sys.exit(__doc__)
    ledger = sqlite3.connect(sys.argv[1])
    ledger.execute("CREATE TABLE IF NOT EXISTS refunds (id INTEGER PRIMARY KEY, order_number TEXT UNIQUE, cents INT)")
    while True:
        try:
            serve(ledger)
        except OSError as error:
            if isinstance(error, HTTPError) and error.code in (401, 403):
                sys.exit("LOOPPLAN_API_KEY is not the payer's key")
            print(f"trying again after: {error}", file=sys.stderr)
            time.sleep(1)


if __name__ == "__main__":
    main()
