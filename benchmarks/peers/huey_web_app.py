"""What a team would write to take jobs over HTTP: a Starlette route that enqueues to huey."""

import json
import os

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from .huey_app import build

_, _noop = build(*json.loads(os.environ["BENCH_HUEY"]))
_IN_THREADS = os.environ["BENCH_THREADS"] == "True"


async def submit(request: Request) -> Response:
    kwargs = (await request.json())["kwargs"]
    result = await run_in_threadpool(_noop, **kwargs) if _IN_THREADS else _noop(**kwargs)
    return JSONResponse({"id": result.id})


app = Starlette(routes=[Route("/api/submit", submit, methods=["POST"])])
