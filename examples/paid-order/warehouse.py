"""A warehouse's REST API to try the example with. It answers 429 to the first two requests for each shipment.

Usage: WAREHOUSE_TOKEN=... python3 warehouse.py [PORT]
"""

import json
import os
import sys
from collections import Counter
from http.server import BaseHTTPRequestHandler, HTTPServer

TOKEN = os.environ["WAREHOUSE_TOKEN"]
requests: Counter[str] = Counter()
shipments: dict[str, str] = {}


class Warehouse(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers["Authorization"] != f"Bearer {TOKEN}":
            self.answer(401, {"error": "wrong token"})
            return
        key = self.headers["Idempotency-Key"]
        requests[key] += 1
        if requests[key] <= 2:
            self.answer(429, {"error": "too many requests"})
            return
        if key not in shipments:
            shipments[key] = f"parcel-{len(shipments) + 1}"
            print(f"shipped {json.loads(body)['order']} as {shipments[key]}", flush=True)
        self.answer(201, {"tracking": shipments[key]})

    def answer(self, status: int, body: dict[str, str]) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        if status == 429:
            self.send_header("Retry-After", "2")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


HTTPServer(("127.0.0.1", int(sys.argv[1]) if sys.argv[1:] else 8401), Warehouse).serve_forever()
