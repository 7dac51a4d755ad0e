"""The back end for `django.tasks`. Django's own awaitable forms of its methods serve as they are."""

from typing import Any

from django.tasks import DEFAULT_TASK_QUEUE_NAME, TaskResult
from django.tasks.backends.base import BaseTaskBackend
from django.tasks.exceptions import TaskResultDoesNotExist
from django.tasks.signals import task_enqueued
from msgspec import to_builtins

from ..client.container import Container
from ..client.steps import block_on
from ..client.tasklets import TaskletHandle
from ..model.encoding import decode, encode
from ..model.errors import InvalidInput, NotFound
from ..model.inbox import new_id, time_of
from ..model.tasklets import DEFAULT_PRIORITY
from . import project
from .calls import ENVELOPE, AnyResult, AnyTask, Envelope, tasklet_name, with_secrets_marked
from .results import fetch_result, new_result
from .transactions import AfterCommit, awaiting_commit, connection_to_join


class Backend(BaseTaskBackend):
    """A task becomes an entry in the inbox, whose id is the result's, so enqueueing needs no container."""

    supports_defer = supports_async_task = supports_get_result = supports_priority = True

    def __init__(self, alias: str, params: dict[str, Any]) -> None:
        super().__init__(alias, params)
        self._options = project.read_options(self.options)

    @property
    def container(self) -> Container:
        """The client of the project's container, for all that `django.tasks` has no words for."""
        return project.destination(self._options).container

    def enqueue(self, task: AnyTask, args: Any, kwargs: dict[str, Any]) -> Any:
        self.validate_task(task)
        result = new_result(task, new_id(), args, kwargs)
        envelope = to_builtins(Envelope.of(result.id, task, len(args)))
        # What cannot be stored must raise now, and not after the commit. This also makes a copy.
        given = with_secrets_marked(task, result.args, result.kwargs | {ENVELOPE: envelope})
        call = decode(encode(given, "the arguments"))
        container, store = project.destination(self._options)
        connection = connection_to_join(store)
        address = {
            "profile": self._options.profile,
            "tasklet": f":{tasklet_name(task)}",  # With the colon, its first part is not taken for a plugin.
            "options": _job_options(task, time_of(result.id)),
        }
        writing = TaskletHandle(container, address, connection=connection)._enqueue_as(result.id, *call)
        if connection:
            block_on(writing)

        def finish() -> None:
            if not connection:
                block_on(writing)
            task_enqueued.send(type(self), task_result=result)

        AfterCommit(result, finish)
        return result

    def get_result(self, result_id: str) -> AnyResult:
        for result in awaiting_commit():
            if isinstance(result, TaskResult) and result.id == result_id:
                return result
        try:
            return fetch_result(self.container, result_id)
        except (NotFound, InvalidInput) as error:
            raise TaskResultDoesNotExist(result_id) from error


def _job_options(task: AnyTask, now: float) -> dict[str, Any]:
    options: dict[str, Any] = {}
    if task.priority:  # To Django, a larger number goes first.
        options["priority"] = DEFAULT_PRIORITY - int(task.priority)
    if task.run_after and (delay := task.run_after.timestamp() - now) > 0:
        options["delay"] = delay
    if task.queue_name != DEFAULT_TASK_QUEUE_NAME:
        options["prefer_pool"] = task.queue_name
    return options
