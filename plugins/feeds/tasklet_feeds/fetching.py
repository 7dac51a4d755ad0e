"""Downloading and parsing one feed."""

import io
from http.client import HTTPException
from typing import NamedTuple, TypedDict
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import feedparser  # type: ignore[import-untyped]

LARGEST_FEED = 10 * 2**20
MOST_ENTRIES = 1000
CONDITIONS = {"etag": "If-None-Match", "last-modified": "If-Modified-Since"}


class FeedError(Exception):
    """A feed cannot be read just now."""


class Entry(TypedDict):
    id: str
    title: str
    link: str
    summary: str
    published: str


class Feed(NamedTuple):
    title: str
    entries: list[Entry]
    conditions: dict[str, str]


def fetch(url: str, conditions: dict[str, str], timeout: float) -> Feed | None:
    """None where the server says that nothing has changed."""
    try:
        request = Request(url, headers={"User-Agent": "tasklet-feeds", **conditions})
        with urlopen(request, timeout=timeout) as response:
            body = response.read(LARGEST_FEED + 1)
            headers = {name.lower(): value for name, value in response.headers.items()}
            headers["content-location"] = response.url  # The base of relative links.
    except HTTPError as error:
        error.close()
        if error.code == 304 and conditions:
            return None
        raise FeedError(str(error)) from None
    except (OSError, HTTPException, ValueError) as error:
        raise FeedError(str(getattr(error, "reason", error))) from None
    if len(body) > LARGEST_FEED:
        raise FeedError(f"it is larger than {LARGEST_FEED // 2**20} MB")

    # Given bare bytes, feedparser would first try them as the name of a file.
    parsed = feedparser.parse(io.BytesIO(body), response_headers=headers)
    if not parsed.get("version"):
        raise FeedError("it is not an RSS or Atom feed")
    entries = [
        Entry(
            id=each.get("id") or each.get("link") or each.get("title", ""),
            title=each.get("title", ""),
            link=each.get("link", ""),
            summary=each.get("summary", ""),
            published=each.get("published") or each.get("updated", ""),
        )
        for each in parsed.entries[:MOST_ENTRIES]
    ]
    next_conditions = {ask: headers[name] for name, ask in CONDITIONS.items() if name in headers}
    return Feed(parsed.feed.get("title", ""), entries, next_conditions)
