"""The documentation's example plugins, and a site with a feed."""

import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

ROOT = Path(__file__).parents[2]
#: The pages with whole plugins. For some of their tasklets: arguments, and the result or the type of that.
PAGES = {
    "README.md": {"charge": ([7], "receipt 7")},
    "docs/guides/writing-tasklets.md": {
        "count": (["0"], 0),
        "count_rows": (["rows.csv"], 2),
        "new_files": ([], []),
        "as_a_coroutine": ([0], None),
        "in_a_process": ([3], 10),
    },
    "docs/guides/hooks.md": {"greet": ([], "Hello, world"), "note": ([], 1), "free_on_root": ([], int)},
    "docs/guides/scheduling.md": {"back_up": ([True], None)},
    "plugins/feeds/README.md": {
        "announce": ([{"name": "feeds.entry", "data": {"title": "T", "link": "L"}}], None)
    },
}


def plugins_on(page):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.S)
    return [block for block in blocks if not block.startswith("from tasklet_container import connect")]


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
