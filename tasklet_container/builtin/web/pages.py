"""The pages. Each asks the container a few questions, and fills a template."""

from asyncio import gather
from collections.abc import Awaitable, Callable
from functools import partial
from operator import itemgetter
from typing import Any

from msgspec.structs import asdict
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from tasklet_container import InvalidInput, NotFound, Unavailable

from ...model.jobs import STATES
from ...model.text import harmless
from .callers import current_caller
from .chart import SPANS, chart
from .filters import PAGE, filters_of, loose_pattern, named_in, search_on
from .forms import fields_of
from .reading import query_number, whole_number
from .rendering import is_refresh, render
from .site import site_of
from .timeline import days_of, stretches

#: A tasklet's page shows the output of this many runs at once.
_OUTPUTS = 4
#: A flow's page shows this many of its steps at once.
_STEPS = 200


async def _if_available(answer: Awaitable[Any]) -> Any:
    try:
        return await answer
    except Unavailable:
        return None


def _given(**parameters: Any) -> dict[str, Any]:
    return {name: value for name, value in parameters.items() if value not in (None, "")}


async def overview(request: Request) -> Response:
    """Shows what it can while the store is out of reach, which is when it is needed most."""
    read = site_of(request).read
    if (span := SPANS.get(request.query_params.get("span", "1h"))) is None:
        raise InvalidInput(f"span must be one of {', '.join(SPANS)}")
    status, counts, history, failed = await gather(
        read("status"),
        _if_available(read("counts")),
        _if_available(read("history", minutes=span.minutes, count=span.bars)),
        _if_available(read("failures")),
    )
    return render(
        request, "overview", status=status, counts=counts, chart=history and chart(history), span=span,
        spans=SPANS, failed=failed or [],
    )  # fmt: skip


def _by_name(request: Request) -> dict[str, Any]:
    """The parameters for one page of the tasklets that a search by name finds, and one more."""
    pattern = loose_pattern(request.query_params.get("q", "").strip())
    return {"pattern": pattern, "skip": query_number(request, "from") or 0, "limit": PAGE + 1}


async def tasklets(request: Request) -> Response:
    found = await site_of(request).read("list", **(asked := _by_name(request)), recent=12, absent=True)
    return render(request, "tasklets", tasklets=found[:PAGE], following=found[PAGE:] and asked["skip"] + PAGE)


async def tasklet(request: Request) -> Response:
    read, profile = site_of(request).read, request.path_params["profile"]
    found = await read("info", profile=profile, tasklet=request.path_params["name"], recent=40)
    latest, timeline = await gather(
        read("jobs", profile=profile, tasklet=found["name"], limit=10),
        read("timeline", profile=profile, tasklet=found["name"], days=days_of(request)),
    )
    key = request.query_params.get("edit", "new")
    # A schedule that has gone keeps its key, so that the form is refused, and does not add another.
    edited = next((each for each in found["schedules"] if each["key"] == key), {"key": key})
    output: list[Any] = []
    if found["service"] or found["program"]:
        running = await read(
            "jobs", profile=profile, tasklet=found["name"], states=["running"], limit=_OUTPUTS
        )
        output = running["jobs"] or [job for job in latest["jobs"] if job["attempts"]][:1]
    return render(
        request, "tasklet", tasklet=found, jobs=latest["jobs"], fields=fields_of(found), errors={},
        timeline=timeline, edited={} if key == "new" else edited, preview=None, output=output,
    )  # fmt: skip


async def schedules(request: Request) -> Response:
    timeline = await site_of(request).read("timeline", **(asked := _by_name(request)), days=days_of(request))
    found = timeline["tasklets"]
    troubled = [
        line for each in found[:PAGE] for line in stretches(each) if line["fate"] not in ("ran", "running")
    ]
    return render(
        request,
        "schedules",
        timeline=timeline,
        tasklets=found[:PAGE],
        following=found[PAGE:] and asked["skip"] + PAGE,
        troubled=sorted(troubled, key=itemgetter("last"), reverse=True),
    )


async def jobs(request: Request) -> Response:
    read, filters = site_of(request).read, filters_of(request.query_params)
    find = partial(read, "jobs", **filters, **_given(before=query_number(request, "before")), limit=PAGE)
    named = {name: value for name, value in filters.items() if name not in ("states", "text")}
    found: list[Any] = []
    counts = problem = search = older = None
    try:
        if "text" in filters:
            found, search = await search_on(find, request.headers.get("x-refresh", ""))
            older = len(found) == PAGE and found[-1]["id"]
        else:
            found, older = itemgetter("jobs", "before")(await find())
            if named.keys() == {"batch"}:
                batch = await read("batch", id=named["batch"])
                counts = {state: batch[state] - batch["deleted"].get(state, 0) for state in STATES}
            elif not named.keys() & {"batch", "actor"}:
                counts = await read("counts", **named)
    except NotFound as error:
        problem = str(error)
    return render(
        request, "jobs", 404 if problem else 200, jobs=found, older=older, counts=counts, problem=problem,
        filters=named_in(request.query_params), search=search and asdict(search), states=STATES,
    )  # fmt: skip


def job_id(request: Request) -> int:
    return whole_number(request.path_params["id"], "A job's id")


async def job(request: Request) -> Response:
    read, id = site_of(request).read, job_id(request)
    after = query_number(request, "after") or 0
    found, runs, steps = await gather(
        read("job", id=id), read("runs", id=id), read("steps", id=id, after=after, limit=_STEPS + 1)
    )
    attempt = query_number(request, "attempt") or (runs[-1]["attempt"] if runs else None)
    run = next((each for each in runs if each["attempt"] == attempt), None)
    if attempt and not run:
        raise NotFound(f"Job {id} has no attempt {attempt}")
    # An open page has the start of the log already, and asks for the rest by itself.
    log = {"text": "", "position": 0, "more": True, "done": False}
    if attempt and not is_refresh(request):
        log = await _stretch(request, attempt, 0)
    may_signal = current_caller.get().may_change and not found["finished_at"]
    takes_signals = may_signal and (bool(steps) or await _is_flow(request, found))
    return render(
        request, "job", job=found, runs=runs, run=run, log=log, steps=steps[:_STEPS], errors={},
        later_steps=steps[_STEPS:] and steps[_STEPS - 1]["position"], takes_signals=takes_signals,
    )  # fmt: skip


async def _is_flow(request: Request, job: dict[str, Any]) -> bool:
    if not job["tasklet"]:
        return False
    listed = await site_of(request).read("list", pattern=job["tasklet"], absent=True)
    named = job["profile"], job["tasklet"]
    return any(each["is_flow"] for each in listed if (each["profile"], each["name"]) == named)


async def log(request: Request) -> Response:
    attempt, position = query_number(request, "attempt") or 1, query_number(request, "position") or 0
    return JSONResponse(await _stretch(request, attempt, position))


async def _stretch(request: Request, attempt: int, position: int) -> dict[str, Any]:
    read = site_of(request).read
    page = await read("follow", id=job_id(request), attempt=attempt, position=position, timeout=0)
    done = page["done"] or page["attempt"] != attempt
    more = page["more"] and not done
    return {"text": harmless(page["text"]), "position": page["position"], "more": more, "done": done}


async def whole_log(request: Request) -> Response:
    text = await site_of(request).read("log", id=job_id(request), attempt=query_number(request, "attempt"))
    return Response(text, media_type="text/plain")


async def queues(request: Request) -> Response:
    return render(request, "queues", queues=await site_of(request).read("queues"))


async def _newest(request: Request, method: str, **filters: Any) -> tuple[list[Any], int | None]:
    """One page of a listing that goes by id, and where the older ones begin."""
    given = _given(**filters, before=query_number(request, "before"))
    found = await site_of(request).read(method, **given, limit=PAGE + 1)
    return found[:PAGE], found[PAGE - 1]["id"] if found[PAGE:] else None


async def batches(request: Request) -> Response:
    found, older = await _newest(request, "batches")
    return render(request, "batches", batches=found, before=older)


async def audit(request: Request) -> Response:
    found, older = await _newest(request, "audit", who=request.query_params.get("who", "").strip())
    return render(request, "audit", entries=found, older=older)


async def tokens(request: Request) -> Response:
    return render(request, "tokens", tokens=await site_of(request).read("tokens"), errors={}, made=None)


async def actors(request: Request) -> Response:
    return render(request, "actors", actors=await site_of(request).read("actors"))


async def plugins(request: Request) -> Response:
    return render(request, "plugins", profiles=(await site_of(request).read("status"))["profiles"])


PAGES: dict[str, Callable[[Request], Awaitable[Response]]] = {
    "/": overview,
    "/tasklets": tasklets,
    "/tasklets/{profile}/{name:path}": tasklet,
    "/schedules": schedules,
    "/jobs": jobs,
    "/jobs/{id}": job,
    "/jobs/{id}/log": log,
    "/jobs/{id}/log.txt": whole_log,
    "/queues": queues,
    "/batches": batches,
    "/actors": actors,
    "/plugins": plugins,
    "/audit": audit,
    "/tokens": tokens,
}
