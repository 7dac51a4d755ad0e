"""A real HTTP server on a free local port, which takes alerts and heartbeats."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class HttpReceiver(ThreadingHTTPServer):
    """`mode` is "accept", "refuse" or "hang". A request that hangs is never answered."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.mode, self.messages, self.fetched, self.turned_away = "accept", [], [], 0
        self.address, self.released = f"127.0.0.1:{self.server_port}", threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.released.set()
        self.shutdown()
        self.server_close()

    @property
    def text(self):
        return "\n".join(each["message"] for each in self.messages)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._answer(self.server.fetched, self.path)

    def do_POST(self):
        self._answer(self.server.messages, json.loads(self.rfile.read(int(self.headers["Content-Length"]))))

    def _answer(self, record, request):
        mode = self.server.mode
        if mode == "accept":
            record.append(request)
        else:
            self.server.turned_away += 1
        if mode == "hang":
            self.server.released.wait()
        else:
            self.send_response(200 if mode == "accept" else 503)
            self.end_headers()

    def log_message(self, *_):
        pass
