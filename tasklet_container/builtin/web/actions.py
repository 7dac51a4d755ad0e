"""What the pages' buttons do. Most answer with a notice, shown on the page that the form was on."""

from collections.abc import Awaitable, Callable
from functools import partial
from hashlib import sha256
from typing import Any, NamedTuple

import msgspec
from starlette.datastructures import FormData
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from tasklet_container import InvalidInput, NotFound

from ...client.requests import new_sender
from ...model.durations import to_seconds
from ...model.encoding import decode, encode
from ...model.reporting import counted
from ...model.text import harmless
from .access import admitted_form
from .callers import current_caller
from .filters import filters_of, in_words
from .forms import WHOLE_FORM, fields_of, noting, read_run_form
from .reading import whole_number
from .rendering import local_path, render
from .site import asker, site_of
from .timeline import read_schedule_form
from .wording import tasklet_link


class NewForm(NamedTuple):
    """Takes the place of the form that was sent. The page's script moves the typed text over."""

    template: str
    values: dict[str, Any]


Ask = Callable[..., Awaitable[Any]]
#: A notice, or JSON for static/actions.js, or a form.
Answer = str | dict[str, Any] | NewForm
_TASKLET = ("profile", "tasklet")
#: The states that each applies to, and its notice.
_JOB_CHANGES = {"cancel": (["queued", "running"], "Cancelling {}"), "retry": (["failed"], "Queued {} again")}


def _field(form: FormData, name: str) -> str:
    if not (value := form.get(name)):
        raise InvalidInput(f"The form has no {name}")
    return str(value)


def _tasklet(form: FormData) -> dict[str, str]:
    return {name: _field(form, name) for name in _TASKLET}


def _ids(form: FormData) -> list[int]:
    if not (ids := form.getlist("id")):
        raise InvalidInput("Select at least one job")
    return [whole_number(str(each), "A job's id") for each in ids]


async def _change_jobs(method: str, ask: Ask, form: FormData) -> Answer:
    """The jobs that were ticked or, with `all`, those that the filters match, once that is confirmed."""
    states, done = _JOB_CHANGES[method]
    parameters: dict[str, Any] = {"force": True} if "force" in form else {}
    if "from_step" in form:
        parameters["from_step"] = _field(form, "from_step")
    if "all" in form:
        filters = filters_of(form)
        states = [state for state in states if state in filters.get("states", states)]
        filters.pop("states", None)
        if "confirmed" not in form:
            matching = await ask("jobs.count", **filters, states=states)
            jobs = f"{counted(matching['count'], ' or '.join(states) + ' job')} {in_words(form)}"
            question = {"confirm": f"{method.capitalize()} {jobs}?", "confirmed": matching["before"]}
            return question if matching["count"] else f"There are {jobs}"
        before = whole_number(_field(form, "confirmed"), "confirmed")
        parameters |= (
            filters | {"all": True, "before": before} | ({"states": states} if method == "cancel" else {})
        )
    else:
        parameters["ids"] = _ids(form)
    return done.format(counted((await ask(method, **parameters))["count"], "job"))


async def _delete(ask: Ask, form: FormData) -> str:
    return f"Deleted {counted((await ask('delete', ids=_ids(form)))['count'], 'job')}"


async def _hold_job(suspended: bool, ask: Ask, form: FormData) -> str:
    job = await ask("hold", id=_ids(form)[0], held=suspended)
    return f"{'Suspended' if suspended else 'Resumed'} job {job['id']}"


async def _stop_actor(ask: Ask, form: FormData) -> str:
    actor = _field(form, "actor")
    is_gone = await ask("actor.stop", id=actor, force="force" in form, timeout=0)
    return f"{'Stopped' if is_gone else 'Stopping'} actor {actor}"


async def _reload(ask: Ask, form: FormData) -> str:
    plugins = await ask("reload", profile=_field(form, "profile"), plugin=form.get("plugin"))
    if failed := [plugin["name"] for plugin in plugins if plugin["error"]]:
        return f"Failed to load {', '.join(failed)}"
    return f"Reloaded {counted(len(plugins), 'plugin')}"


async def _run(ask: Ask, form: FormData) -> Answer:
    named = _tasklet(form)
    tasklet = await ask("info", **named, recent=1)
    submission, errors = read_run_form(tasklet, form)
    if not errors:
        try:
            job = await ask("submit", **named, **submission)
            return {"notice": f"Submitted job {job['id']}", "next": f"/jobs/{job['id']}"}
        except InvalidInput as error:
            errors[WHOLE_FORM] = str(error)
    return NewForm("run_form", {"tasklet": tasklet, "fields": fields_of(tasklet), "errors": errors})


async def _schedule(ask: Ask, form: FormData) -> Answer:
    """Saves only the very schedule whose preview was shown."""
    named, key = _tasklet(form), form.get("key") or None
    change, errors = read_schedule_form(form)
    preview, digest = None, sha256(msgspec.json.encode(change)).hexdigest()
    if not errors:
        with noting(errors, "when"):
            if form.get("previewed") == digest:
                await ask("schedule.change", **named, key=key, **change)
                return {"notice": "Saved the schedule", "next": tasklet_link(*named.values())}
            preview = await ask("schedule.preview", **named, key=key, **change)
    tasklet = {"profile": named["profile"], "name": named["tasklet"]}
    values = {"edited": {"key": key or ""}, "errors": errors, "preview": preview, "previewed": digest}
    return NewForm("schedule_form", values | {"tasklet": tasklet})


async def _signal(ask: Ask, form: FormData) -> Answer:
    job, name, errors = _ids(form)[0], _field(form, "name").strip(), {}
    try:
        # As text, so that a long number keeps its digits.
        data = msgspec.Raw(msgspec.json.format(str(form.get("data", "")).strip() or "null", indent=-1))
    except msgspec.DecodeError:
        errors["data"] = 'The data must be JSON, such as {"by": "finance"}, 7 or "yes"'
    else:
        with noting(errors, "name"):
            await ask("signal", id=job, name=name, data=data)
            return {"notice": f"Sent the signal {name}", "next": f"/jobs/{job}"}
    return NewForm("signal_form", {"job": {"id": job}, "awaited": [], "errors": errors})


async def _create_token(ask: Ask, form: FormData) -> Answer:
    errors: dict[str, str] = {}
    made, expires = None, str(form.get("expires", "")).strip() or None
    profiles = [name for part in str(form.get("profiles", "")).split(",") if (name := part.strip())] or None
    with noting(errors, "expires"):
        to_seconds(expires or 0)
    if not errors:
        with noting(errors, "name"):
            name, role = _field(form, "name").strip(), _field(form, "role")
            try:
                made = (await ask("token.create", name=name, role=role, profiles=profiles, expires=expires))[
                    "token"
                ]
            except NotFound as error:
                errors["profiles"] = str(error)
    return NewForm("token_form", {"errors": errors, "made": made})


def _plain(method: str, notice: str, *fields: str, **fixed: Any) -> Callable[[Ask, FormData], Awaitable[str]]:
    """An action that passes some of its form's fields on to one method. The notice may name them."""

    async def action(ask: Ask, form: FormData) -> str:
        given = {name: _field(form, name) for name in fields}
        await ask(method, **given, **fixed)
        return notice.format(**given)

    return action


_ACTIONS: dict[str, Callable[[Ask, FormData], Awaitable[Answer]]] = {
    "run": _run,
    "signal": _signal,
    "schedule": _schedule,
    "remove-schedule": _plain("schedule.change", "Removed the schedule", *_TASKLET, "key"),
    "reset-schedules": _plain("unschedule", "The declared schedules are in force", *_TASKLET, reset=True),
    "restart": _plain("restart", "Started {tasklet}", *_TASKLET),
    "dismiss": _plain("problems.dismiss", "Dismissed until {tasklet} fails again", *_TASKLET),
    "load": _plain("load", "Loaded profile {profile}", "profile"),
    "create-token": _create_token,
    "revoke-token": _plain("token.revoke", "Revoked {name}", "name"),
    "cancel": partial(_change_jobs, "cancel"),
    "retry": partial(_change_jobs, "retry"),
    "delete": _delete,
    "suspend-job": partial(_hold_job, True),
    "resume-job": partial(_hold_job, False),
    "suspend-tasklet": _plain("suspend", "Suspended {tasklet}", *_TASKLET),
    "resume-tasklet": _plain("resume", "Resumed {tasklet}", *_TASKLET),
    "suspend-queue": _plain("queue.suspend", "Suspended queue {name}", "name", suspended=True),
    "resume-queue": _plain("queue.suspend", "Resumed queue {name}", "name", suspended=False),
    "stop-actor": _stop_actor,
    "reload": _reload,
}


def _asking_once(request: Request, form: FormData) -> Ask:
    """A form that comes again with the same `Idempotency-Key` gets the first answer, and changes nothing."""
    key = request.headers.get("idempotency-key") or new_sender()
    caller = {"asked_by": asker(request, "page"), "as_token": current_caller.get().token_hash}

    async def ask(method: str, /, **parameters: Any) -> Any:
        sender = sha256(msgspec.json.encode([key, request.url.path, form.multi_items(), method])).hexdigest()
        encoded = {name: msgspec.Raw(encode(value, name)) for name, value in parameters.items()}
        return decode(bytes(await site_of(request).relay.ask(method, encoded | caller | {"sender": sender})))

    return ask


async def act(request: Request) -> Response:
    form = await admitted_form(request)
    if (action := _ACTIONS.get(request.path_params["action"])) is None:
        raise NotFound("There is no such action")
    answer = await action(_asking_once(request, form), form)
    if isinstance(answer, NewForm):
        return render(request, answer.template, 400 if answer.values["errors"] else 200, **answer.values)
    if isinstance(answer, str):
        answer = {"notice": harmless(answer), "next": "next" in form and local_path(str(form["next"]))}
    return JSONResponse(answer)
