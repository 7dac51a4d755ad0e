"""The documentation's example plugins, and a site with a feed."""

import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "docs/plugins.md", ROOT / "docs/hooks.md", *sorted(ROOT.glob("plugins/*/README.md"))]
EXAMPLES = [source for page in PAGES for source in re.findall(r"```python\n(.*?)```", page.read_text(), re.S)]
#: For one tasklet of each example: the arguments to call it with, and its result or the type of that.
CALLS = {
    "count": (["0"], 0),
    "report": (['{"first": "2027-01-01", "last": "2027-01-31"}', "a", "b"], "30 days from 2 files, as csv"),
    "stale": ([], []),
    "count_rows": (["rows.csv"], 2),
    "greet": ([], "Hello, world"),
    "send_invoices": ([], "Sent"),
    "note": ([], 1),
    "free_on_root": ([], int),
    "announce": ([{"name": "feeds.entry", "data": {"title": "T", "link": "L"}}], None),
}


class FeedHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        items = "".join(f"<item><title>{t}</title><link>/{t}</link></item>" for t in self.server.titles)
        body = f"<rss version='2.0'><channel><title>News</title>{items}</channel></rss>"
        tag = f'"{len(items)}"'
        status = 500 if self.server.broken else 304 if self.headers["If-None-Match"] == tag else 200
        self.server.statuses.append(status)
        self.send_response(status)
        self.send_header("ETag", tag)
        self.end_headers()
        if status == 200:
            self.wfile.write(body.encode() if self.path == "/rss" else b"<html></html>")

    def log_message(self, *args): ...


@contextmanager
def feed_site():
    with HTTPServer(("127.0.0.1", 0), FeedHandler) as server:
        server.titles, server.statuses, server.broken = ["old"], [], False
        server.url = f"http://127.0.0.1:{server.server_port}/rss"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()
