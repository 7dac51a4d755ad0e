"""Which jobs the Jobs page and its buttons mean, and a search that goes on from one refresh to the next."""

from asyncio import gather
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import msgspec

from tasklet_container import InvalidInput

from ...model.jobs import STATES
from .reading import whole_number

PAGE = 50


class Search(msgspec.Struct):
    """How far an open page's search has come. The page sends it back with each refresh."""

    found: list[int] = []
    #: Where the next stretch of jobs begins. None is at the newest.
    before: int | None = None
    #: Whether all jobs have been read once. The search then begins again, as old jobs change too.
    is_complete: bool = False
    too_large: int = 0


def named_in(given: Mapping[str, Any]) -> dict[str, Any]:
    """The filters of a query or a form, as typed, but for the state and the search."""
    names = ("profile", "tasklet", "queue", "actor", "batch")
    return {name: text for name in names if (text := given.get(name, "").strip())}


def filters_of(given: Mapping[str, Any]) -> dict[str, Any]:
    """All the filters, as parameters for the container."""
    filters = named_in(given)
    if "tasklet" in filters and "profile" not in filters:
        filters["tasklet"] = loose_pattern(filters["tasklet"], is_whole="." in filters["tasklet"])
    if "batch" in filters:
        filters["batch"] = whole_number(filters["batch"], "batch")
    if state := given.get("state"):
        if state not in STATES:
            raise InvalidInput(f"state must be one of {', '.join(STATES)}")
        filters["states"] = [state]
    if text := given.get("q", "").strip():
        filters["text"] = text
    return filters


def loose_pattern(typed: str, is_whole: bool = False) -> str:
    """A glob for a name, or a part of one, in any letter case."""
    if "[" in typed:
        return typed
    pattern = "".join(f"[{each.lower()}{each.upper()}]" if each.isalpha() else each for each in typed)
    return pattern if is_whole or set(typed) & set("*?") else f"*{pattern}*"


def in_words(given: Mapping[str, Any]) -> str:
    named = ", ".join(f"{name} \u201c{text}\u201d" for name, text in named_in(given).items())
    mention = f" that mention \u201c{text}\u201d" if (text := given.get("q", "").strip()) else ""
    return f"of {named or 'any tasklet or queue'}{mention}"


async def search_on(find: Callable[..., Awaitable[Any]], sent: str) -> tuple[list[Any], Search]:
    """Reads one more stretch, and looks again at the jobs found so far and at the newest."""
    try:
        search = msgspec.json.decode(sent or "{}", type=Search)
    except msgspec.DecodeError:
        raise InvalidInput("The page is out of date. Reload it") from None
    asks = [find(before=search.before) if search.before else find()]
    if search.found:
        asks.append(find(among=search.found))
    if search.before and search.is_complete:
        asks.append(find())
    answers = await gather(*asks)
    by_id = {job["id"]: job for answer in answers for job in answer["jobs"]}
    search.found, search.before = sorted(by_id, reverse=True)[:PAGE], answers[0]["before"]
    search.too_large += 0 if search.is_complete else answers[0]["too_large"]
    if search.before is None or (len(search.found) == PAGE and search.before <= search.found[-1]):
        search.before, search.is_complete = None, True
    return [by_id[job] for job in search.found], search
