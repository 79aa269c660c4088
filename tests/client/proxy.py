"""A proxy in front of the real API, which loses replies and breaks streams when a test tells it to."""

import threading
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Proxy(ThreadingHTTPServer):
    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), _Forwarder)
        self.target, self.url = target.removeprefix("http://"), f"http://127.0.0.1:{self.server_port}"
        self.seen, self.answered = [], []
        self.faults = {}
        """By the last segment of a path: what befalls its next requests, either "lost" or "overloaded"."""

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Forwarder(BaseHTTPRequestHandler):
    def forward(self):
        route = self.path.partition("?")[0].rpartition("/")[2]
        self.server.seen.append(route)
        fault = (self.server.faults.get(route) or [None]).pop(0)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if fault == "overloaded":
            return self.reply(503, b'{"code": "overloaded", "message": "nothing was done"}')
        upstream = HTTPConnection(self.server.target, timeout=90)
        upstream.request(self.command, self.path, body, dict(self.headers))
        with upstream.getresponse() as response:
            if response.getheader("Content-Type", "").startswith("text/event-stream"):
                # Every stream breaks in the middle of its second event.
                first = b"".join(iter(response.readline, b"\r\n"))
                self.reply(200, first + b'\r\nid: 999\r\ndata: {"seq": 9', missing=100)
            elif fault != "lost":
                self.reply(response.status, response.read())
        self.server.answered.append(route)
        return upstream.close()

    do_GET = do_POST = do_PUT = forward

    def reply(self, status, body, missing=0):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body) + missing))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
