"""Telling receivers of problems, and an outside monitor that the container works."""

import asyncio
import logging
import signal
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from subprocess import DEVNULL, PIPE, Popen
from typing import NamedTuple

from msgspec import json

from ..config.secrets import secrets_of
from ..core.alerts import WITH_LOGS, Ledger, News, compose
from ..model.errors import ContainerError
from ..model.problems import Problem
from ..model.secrets import mask_text
from ..model.text import harmless
from ..store import logs, problems, values
from ..store.database import Database
from ..store.transaction import Transaction
from ..system.files import shared_file
from .plugins.parts import Parts
from .plugins.profiles import Profiles
from .problems import ProblemWatch
from .tasks import on_exit, spawn

HEARTBEAT_EVERY = 60.0
#: A store that is back within this time is not worth a message.
OUTAGE_COUNTS_AFTER = 5.0
_SENDER = [sys.executable, "-P", "-m", "tasklet_container.builtin.alerts"]
#: The scope of the ledgers among the store's kept values.
_LEDGERS = "alerts"
_LOG_LINES, _LOG_CHARACTERS = 20, 1200
_log = logging.getLogger("container")


class Receiver(NamedTuple):
    url: str
    #: Where it is set, for messages. The URL itself is a secret.
    name: str
    #: The profiles of which it hears, or None for all.
    profiles: frozenset[str] | None = None

    def hears_of(self, problem: Problem) -> bool:
        return self.profiles is None or not problem.profile or problem.profile in self.profiles


class Alerts:
    def __init__(self, parts: Parts, profiles: Profiles, watch: ProblemWatch) -> None:
        self._parts, self._store, self._profiles, self._watch = parts, parts.store, profiles, watch
        #: Why the latest message to each receiver, or the latest heartbeat, did not arrive.
        self.errors: dict[str, str] = {}
        #: By purpose and URL. Each is separate, so that a receiver or a store that hangs delays no other.
        self._tasks: dict[tuple[str, str], asyncio.Task[None]] = {}
        #: By URL: the revision of the problems that it has been checked against, and until when that holds.
        self._checked: dict[str, tuple[int, float]] = {}
        self._outage_ledgers: dict[str, Ledger] = {}
        self._beat_at = 0.0

    def receivers(self) -> list[Receiver]:
        """A URL that is named several times is one receiver."""
        urls = self._parts.settings.alerts.notify
        found = {url: Receiver(url, _name_of(url, n, "tasklets.yaml")) for n, url in enumerate(urls)}
        for name, profile in self._profiles.by_name.items():
            for n, url in enumerate(profile.settings.notify):
                known = found.setdefault(url, Receiver(url, _name_of(url, n, f"profile {name}"), frozenset()))
                if known.profiles is not None:
                    found[url] = known._replace(profiles=known.profiles | {name})
        return list(found.values())

    def tick(self) -> None:
        """Start what is due. While nothing changes, this does not touch the store."""
        now, outage = self._store.now(), self._watch.outage()
        for receiver in self.receivers():
            revision, again_at = self._checked.get(receiver.url, (0, float("inf")))
            if not outage.is_open and (revision != self._watch.revision or now >= again_at):
                self._start("problems", receiver.url, partial(self._tell_of_problems, receiver))
            has_lasted = outage.is_open and now >= outage.since + OUTAGE_COUNTS_AFTER
            if has_lasted or receiver.url in self._outage_ledgers:
                self._start("outage", receiver.url, partial(self._tell_of_outage, receiver, has_lasted))
        if (url := self._parts.settings.alerts.heartbeat) and self._parts.clock.monotonic() >= self._beat_at:
            self._start("heartbeat", url, partial(self._beat, url))

    def _start(self, purpose: str, url: str, work: Callable[[], Awaitable[None]]) -> None:
        async def run() -> None:
            try:
                with suppress(ContainerError):  # The store is in trouble, and a later tick tries again.
                    await work()
            finally:
                del self._tasks[purpose, url]

        if (purpose, url) not in self._tasks:
            self._tasks[purpose, url] = spawn(run())

    async def finish(self, patience: float) -> None:
        """Let messages that are on their way get on record, so that the next start does not repeat them."""
        if sending := [task for (purpose, _), task in self._tasks.items() if purpose == "problems"]:
            await asyncio.wait(sending, timeout=patience)
        for task in self._tasks.values():
            task.cancel()

    async def _tell_of_problems(self, receiver: Receiver) -> None:
        """The ledger is in the store, so of all nodes only one takes each piece of news."""
        from hashlib import sha256

        name, revision = sha256(receiver.url.encode()).hexdigest(), self._watch.revision

        def load(db: Database) -> Ledger:
            stored = values.read(db, _LEDGERS, name).get(name)
            return json.decode(stored, type=Ledger) if stored else Ledger(self._parts.process.started_at)

        def take(tx: Transaction) -> tuple[list[News], float, dict[int, str]]:
            ledger = load(tx.db)
            news, again_at = ledger.take_news(
                filter(receiver.hears_of, problems.read(tx.db).values()), tx.now
            )
            if news:
                values.write(tx, _LEDGERS, {name: json.encode(ledger)})
            return news, again_at, _ends_of_logs(tx.db, news)

        def record(tx: Transaction) -> None:
            ledger = load(tx.db)
            ledger.record(news, error is None, tx.now)
            values.write(tx, _LEDGERS, {name: json.encode(ledger)})

        news, again_at, ends = await self._store.try_write(take)
        if news:
            error = await self._send(receiver, news, ends)
            await self._store.write_until_stored(record)
        self._checked[receiver.url] = revision, 0.0 if news else again_at

    async def _tell_of_outage(self, receiver: Receiver, has_lasted: bool) -> None:
        """With no store to agree through, each node speaks for itself."""
        ledger, outage = self._outage_ledgers.setdefault(receiver.url, Ledger(0.0)), self._watch.outage()
        is_known = ledger.failures or any(told.is_open for told in ledger.told.values())
        if (has_lasted or is_known) and (news := ledger.take_news([outage], self._store.now())[0]):
            ledger.record(news, await self._send(receiver, news, {}) is None, self._store.now())

    async def _beat(self, url: str) -> None:
        """A commit proves that the event loop, the writer and the store all work."""
        await self._store.catch_up()
        if not self._store.trouble:
            self._beat_at = self._parts.clock.monotonic() + HEARTBEAT_EVERY
            await self._run_sender("heartbeat", url=url)

    async def test(self) -> dict[str, str | None]:
        """Try every receiver and the heartbeat at once. Gives each one's error, or None."""
        body = "This is a test. Alerts from this container will arrive here."
        tries = {each.name: self._notify(each, "Test alert", body, "info") for each in self.receivers()}
        if url := self._parts.settings.alerts.heartbeat:
            tries["heartbeat"] = self._run_sender("heartbeat", url=url)
        return dict(zip(tries, await asyncio.gather(*tries.values()), strict=True))

    def _send(self, receiver: Receiver, news: list[News], ends: dict[int, str]) -> Awaitable[str | None]:
        kind = "failure" if news[0].told.is_open else "success"
        return self._notify(receiver, *compose(news, ends), kind)

    def _notify(self, receiver: Receiver, title: str, body: str, kind: str) -> Awaitable[str | None]:
        body += f"\n\nFrom {self._parts.home.root} on {self._parts.process.name}"
        title, body = self._masked(f"[tasklets] {title}"), self._masked(body)
        return self._run_sender(receiver.name, url=receiver.url, title=title, body=body, kind=kind)

    def _masked(self, text: str) -> str:
        profiles, settings = self._profiles.by_name.values(), self._parts.settings
        return harmless(
            mask_text(text, {it for each in profiles for it in secrets_of(settings, each.settings)})
        )

    async def _run_sender(self, name: str, **request: str) -> str | None:
        """Why it did not arrive, or None."""
        try:
            # The request is a file in memory, which keeps the URL out of `ps` and needs no room on a disk.
            with shared_file("alert") as given:
                given.write(json.encode(request))
                given.seek(0)
                # With a session of its own, it is spared the Ctrl-C that stops the container.
                sender = Popen(_SENDER, stdin=given, stdout=PIPE, stderr=DEVNULL, start_new_session=True)
            code = await on_exit(sender)
            said = sender.communicate()[0].decode(errors="replace").strip()
            error = code and ("no answer in time" if code == -signal.SIGALRM else said or f"exit code {code}")
        except OSError as failure:
            error = str(failure)
        if not error:
            self.errors.pop(name, None)
            return None
        if (error := self._masked(error)) != self.errors.get(name):
            _log.error("Cannot reach %s: %s", name, error)
        self.errors[name] = error
        return error


def _name_of(url: str, position: int, place: str) -> str:
    return f"receiver {position + 1} ({url.partition(':')[0]}) of {place}"


def _ends_of_logs(db: Database, news: list[News]) -> dict[int, str]:
    failing = (
        each for each in news if each.problem.kind == "failing" and (each.told.is_open or each.was_brief)
    )
    ends = {}
    for job in [each.problem.job for each in failing if each.problem.job][:WITH_LOGS]:
        lines = logs.end_of(db, job).rstrip().splitlines()
        ends[job] = "\n".join(lines[-_LOG_LINES:])[-_LOG_CHARACTERS:]
    return ends
