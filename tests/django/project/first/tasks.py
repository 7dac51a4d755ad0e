import asyncio
import os
import time
from datetime import date
from typing import TYPE_CHECKING

from django.db import transaction
from django.tasks import task

from tasklet_container import Flow, Monitor, Secret, hung_after, run_cron, tasklet

from .models import Note

if TYPE_CHECKING:
    from decimal import Decimal


class Refused(Exception):
    pass


@task
def echo(a: str, /, b: "Decimal", *args, settings=None, monitor=None, when=date(2027, 1, 1), **kwargs):
    return [a, b, args, settings, monitor, when.year, kwargs]


@task
@transaction.atomic
def write(text):
    return Note.objects.create(text=text).text


@task
def read():
    return sorted(Note.objects.values_list("text", flat=True))


@task
async def read_async():
    await asyncio.sleep(0)
    return sorted([note.text async for note in Note.objects.all()])


@task
async def write_later(text):
    return (await write.aenqueue(text)).id


@tasklet
async def count_async():
    return await Note.objects.acount()


@tasklet
def count_in_own_loop():
    return asyncio.run(Note.objects.acount())


@task
@tasklet(isolated=True)
def read_isolated():
    return read.call()


@task(takes_context=True)
@tasklet(retries=2, backoff=0)
def flaky(context, succeed_at):
    if context.attempt < succeed_at:
        raise Refused(f"attempt {context.attempt}")
    result = context.task_result
    return [result.id, result.status, result.task.queue_name, result.args, len(result.errors)]


@task(takes_context=True)
@tasklet(retries=1, backoff=0)
async def flaky_async(context):
    if context.attempt == 1:
        raise Refused("at first")
    return [error.exception_class_path for error in context.task_result.errors]


@task(takes_context=True)
def write_and_wait(context, flow: Flow, text):
    flow.step(write.func, text)
    flow.sleep("1h")
    return [context.attempt, flow.call(read.func)]


@task
async def wait_async(text="late", flow: Flow = None):
    await flow.asleep("1h")
    return text


@task
def not_json():
    return {1}


@task
def too_large():
    return "x" * (20 << 20)


@task
def nap(label):
    Monitor.current().sleep(1)


@task
@hung_after("1m")
def hang():
    Monitor.current().sleep("1h")


@task
def hold_until(path):
    while not os.path.exists(path):
        time.sleep(0.01)


@task
def log_in(pin: Secret, password):
    return len(pin + password)


@task
@transaction.atomic
def log_in_atomically(user, password, pin: Secret, code: Secret):
    print(user, password, pin, code)
    return len(password + pin + code)


@run_cron("0 3 * * *", kwargs={"day": "2027-05-01"})
@task
def month_of(day: date):
    return day.month
