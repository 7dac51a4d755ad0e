"""What the pages' buttons do. Each answers with a notice, shown on the page that the form was on."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from starlette.datastructures import FormData
from starlette.requests import Request
from starlette.responses import Response

from tasklet_container import InvalidInput, NotFound

from ...model.reporting import counted
from . import pages
from .access import owners_form
from .forms import arguments_from
from .reading import whole_number
from .rendering import local_path, redirect
from .site import asker, site_of

Ask = Callable[..., Awaitable[Any]]


def _field(form: FormData, name: str) -> str:
    if not (value := form.get(name)):
        raise InvalidInput(f"The form has no {name}")
    return str(value)


def _ids(form: FormData) -> list[int]:
    if not (ids := form.getlist("id")):
        raise InvalidInput("Select at least one job")
    return [whole_number(str(each), "A job's id") for each in ids]


def _selection(form: FormData) -> dict[str, Any]:
    """The jobs that were ticked or, with `all`, those that the filters match."""
    if "all" not in form:
        return {"ids": _ids(form)}
    batch = whole_number(_field(form, "batch"), "batch") if "batch" in form else None
    return {name: form.get(name) for name in ("profile", "tasklet", "queue")} | {"batch": batch, "all": True}


async def _cancel(ask: Ask, form: FormData) -> str:
    answer = await ask("cancel", **_selection(form), force="force" in form)
    return f"Cancelling {counted(answer['count'], 'job')}"


async def _retry(ask: Ask, form: FormData) -> str:
    return f"Queued {counted((await ask('retry', **_selection(form)))['count'], 'job')} again"


async def _delete(ask: Ask, form: FormData) -> str:
    return f"Deleted {counted((await ask('delete', ids=_ids(form)))['count'], 'job')}"


def _done(suspended: bool) -> str:
    return "Suspended" if suspended else "Resumed"


async def _hold_job(suspended: bool, ask: Ask, form: FormData) -> str:
    job = await ask("hold", id=_ids(form)[0], held=suspended)
    return f"{_done(suspended)} job {job['id']}"


async def _hold_tasklet(suspended: bool, ask: Ask, form: FormData) -> str:
    method = "suspend" if suspended else "resume"
    tasklet = await ask(method, profile=_field(form, "profile"), tasklet=_field(form, "tasklet"))
    return f"{_done(suspended)} {tasklet['name']}"


async def _hold_queue(suspended: bool, ask: Ask, form: FormData) -> str:
    queue = await ask("queue.suspend", name=_field(form, "queue"), suspended=suspended)
    return f"{_done(suspended)} queue {queue['name']}"


async def _stop_actor(ask: Ask, form: FormData) -> str:
    actor = _field(form, "actor")
    is_gone = await ask("actor.stop", id=actor, force="force" in form, timeout=0)
    return f"{'Stopped' if is_gone else 'Stopping'} actor {actor}"


async def _reload(ask: Ask, form: FormData) -> str:
    plugins = await ask("reload", profile=_field(form, "profile"), plugin=form.get("plugin"))
    if failed := [plugin["name"] for plugin in plugins if plugin["error"]]:
        return f"Failed to load {', '.join(failed)}"
    return f"Reloaded {counted(len(plugins), 'plugin')}"


_ACTIONS: dict[str, Callable[[Ask, FormData], Awaitable[str]]] = {
    "cancel": _cancel,
    "retry": _retry,
    "delete": _delete,
    "suspend-job": partial(_hold_job, True),
    "resume-job": partial(_hold_job, False),
    "suspend-tasklet": partial(_hold_tasklet, True),
    "resume-tasklet": partial(_hold_tasklet, False),
    "suspend-queue": partial(_hold_queue, True),
    "resume-queue": partial(_hold_queue, False),
    "stop-actor": _stop_actor,
    "reload": _reload,
}


def _asking(request: Request) -> Ask:
    return partial(site_of(request).change, asked_by=asker(request, "page"))


async def act(request: Request) -> Response:
    form = await owners_form(request)
    if (action := _ACTIONS.get(request.path_params["action"])) is None:
        raise NotFound("There is no such action")
    notice = await action(_asking(request), form)
    came_from = "/" + "".join(request.headers.get("referer", "").split("/", 3)[3:])
    return redirect(request, local_path(str(form.get("next", came_from))), notice)


async def run_now(request: Request) -> Response:
    form, ask = await owners_form(request), _asking(request)
    named = {"profile": request.path_params["profile"], "tasklet": request.path_params["name"]}
    tasklet = await ask("info", **named, recent=1)
    try:
        options = {"delay": str(form.get("delay", "")).strip() or None}
        job = await ask("submit", **named, kwargs=arguments_from(tasklet, form), options=options)
    except InvalidInput as error:
        return await pages.tasklet(request, form, str(error))
    return redirect(request, f"/jobs/{job['id']}", f"Submitted job {job['id']}")
