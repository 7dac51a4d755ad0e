"""`tasklets.yaml`: the container's own settings."""

import re
from datetime import date
from typing import Any

from msgspec import Struct

from ..model.errors import InvalidInput
from ..model.home import Home
from ..model.regions import WEEKDAYS, public_calendar
from ..model.remote import DEFAULT_PORT
from ..model.secrets import secrets_in
from . import readers as read
from .document import load_document
from .elements import Element

_MB = 1 << 20
_DAY = 86400.0
_PASSWORD = re.compile(r"^[^/]*//[^:/@]*:([^/]*)@|[?&]\w*password=([^&]*)")


class ControlSettings(Struct, frozen=True):
    port: int = 7655


class RemoteSettings(Struct, frozen=True):
    host: str = "0.0.0.0"
    port: int = DEFAULT_PORT
    #: PEM files, as written: they may be relative to the home.
    certificate: str | None = None
    key: str | None = None


class WebSettings(Struct, frozen=True):
    port: int = 7656
    host: str = "127.0.0.1"
    trigger_token: str | None = None
    allowed_hosts: list[str] = []


class KeepSettings(Struct, frozen=True):
    succeeded: float = 7 * _DAY
    failed: float = 30 * _DAY
    jobs: int = 1_000_000
    bytes: int = 5 * 1024 * _MB
    #: A folder for JSON Lines, as written: it may be relative to the home.
    archive: str | None = None


class CalendarSettings(Struct, frozen=True):
    country: str | None = None
    subdivision: str | None = None
    #: `mon` to `sun`. None stands for the country's weekend.
    weekend: list[str] | None = None
    holidays: list[date] = []


class AlertSettings(Struct, frozen=True):
    #: The SMTP server for commands' `mail_to`. None stands for the machine's sendmail.
    mail: str | None = None
    #: Apprise URLs, which hear of every problem.
    notify: list[str] = []
    heartbeat: str | None = None


class LogSettings(Struct, frozen=True):
    level: str = "info"
    format: str = "text"


class Limits(Struct, frozen=True):
    size: int = 16 * _MB
    depth: int = 100
    queued: int = 10_000_000
    inbox: int = 256 * _MB
    log: int = 10 * _MB
    settings: int = _MB
    actors: int = 100
    import_time: float = 60.0
    stop: float = 30.0
    retire: float = 600.0
    suspect: float = 300.0


class ContainerSettings(Struct, frozen=True):
    store: str | None = None
    lease: float = 15.0
    timezone: str | None = None
    control: ControlSettings | None = None
    remote: RemoteSettings | None = None
    web: WebSettings | None = None
    keep: KeepSettings = KeepSettings()
    queues: list[str] = []
    calendars: dict[str, CalendarSettings] = {}
    limits: Limits = Limits()
    alerts: AlertSettings = AlertSettings()
    log: LogSettings = LogSettings()
    #: All that `${file:}` has read.
    from_files: list[str] = []

    @property
    def secrets(self) -> list[str]:
        """The trigger token, alerts' URLs, passwords in URLs as written and decoded, and what files gave."""
        passwords = [each for url in (self.store, self.alerts.mail) for each in _PASSWORD.findall(url or "")]
        found = [*map("".join, passwords), self.web and self.web.trigger_token]
        found += [*self.alerts.notify, self.alerts.heartbeat]
        if passwords:
            from urllib.parse import unquote

            found += [unquote("".join(each)) for each in passwords]
        return [*secrets_in(found, named_secret=True), *self.from_files]


def load_container_settings(home: Home) -> ContainerSettings:
    document = load_document(home, home.settings, Limits().settings)
    values = read.fields(
        document,
        {
            "store": _store,
            "lease": read.positive_duration,
            "timezone": read.zone,
            "control": read.or_off(_control),
            "remote": read.or_off(_remote),
            "web": _web,
            "keep": _keep,
            "queues": read.list_of(read.name),
            "calendars": read.mapping_of(_calendar),
            "limits": _limits,
            "alerts": _alerts,
            "log": _log,
        },
    )
    if "web" in read.entries(document):
        values.setdefault("web", WebSettings())
    return ContainerSettings(**values, from_files=document.read_from_files())


_port = read.whole(0, 65535)
_host = read.matching(r"[\w.:\[\]%*-]{1,255}", "a host name or an address")


def _store(element: Element) -> str:
    url = read.text(element).strip()
    if not url.startswith(("postgresql://", "postgres://")):
        # The value is not shown, because it may hold a password.
        raise element.error("store must be a postgresql:// URL; leave it out for SQLite in .tasklets/")
    return url


def _alerts(element: Element) -> AlertSettings:
    readers: dict[str, read.Reader[Any]] = {
        "notify": read.receivers,
        "heartbeat": read.secret_url("https?", "an http:// or https:// URL"),
        "mail": _mail_server,
    }
    return AlertSettings(**read.fields(element, readers))


def _log(element: Element) -> LogSettings:
    readers = {"level": read.choice("info", "warning", "error"), "format": read.choice("text", "json")}
    return LogSettings(**read.fields(element, readers))


def _mail_server(element: Element) -> str:
    url = read.text(element).strip()
    if not re.fullmatch(r"smtps?://([^/?#]*@)?([\w.-]+|\[[\w:]+\])(:[0-9]{1,5})?/?(\?from=[^&]+)?", url):
        raise element.error(
            "mail must look like smtp://USER:PASSWORD@HOST:PORT?from=ADDRESS, where only the host is needed; "
            "in a password, write / ? # as %2F %3F %23"
        )
    return url


def _control(element: Element) -> ControlSettings:
    return ControlSettings(**read.fields(element, {"port": _port}))


def _remote(element: Element) -> RemoteSettings:
    readers: dict[str, read.Reader[Any]] = {
        "host": _host,
        "port": _port,
        "certificate": read.text,
        "key": read.text,
    }
    remote = RemoteSettings(**read.fields(element, readers))
    if remote.key and not remote.certificate:
        raise element.error("remote.key needs remote.certificate; leave both out for the container's own")
    return remote


def _web(element: Element) -> WebSettings | None:
    if read.is_flag(element):
        return WebSettings() if read.flag(element) else None
    readers: dict[str, read.Reader[Any]] = {
        "port": _port,
        "host": _host,
        "trigger_token": read.text,
        "allowed_hosts": read.list_of(_host),
    }
    return WebSettings(**read.fields(element, readers))


def _keep(element: Element) -> KeepSettings:
    readers: dict[str, read.Reader[Any]] = {
        "succeeded": read.duration,
        "failed": read.duration,
        "jobs": read.whole(0),
        "bytes": read.size,
        "archive": read.text,
    }
    return KeepSettings(**read.fields(element, readers))


def _limits(element: Element) -> Limits:
    values = read.fields(
        element,
        {
            "size": read.size,
            "depth": read.whole(1, 500),  # Deeper values would overflow Python's stack when walked.
            "queued": read.whole(1),
            "inbox": read.size,
            "log": read.size,
            "settings": read.size,
            "actors": read.whole(0),
            "import": read.positive_duration,
            "stop": read.duration,
            "retire": read.duration,
            "suspect": read.positive_duration,
        },
    )
    if "import" in values:
        values["import_time"] = values.pop("import")
    return Limits(**values)


def _weekday(element: Element) -> str:
    for weekday in WEEKDAYS:
        if len(read.word(element)) >= 3 and weekday.startswith(read.word(element)):
            return weekday[:3]
    raise element.must_be("a list of days, such as [sat, sun]")


def _calendar(element: Element) -> CalendarSettings:
    readers: dict[str, read.Reader[Any]] = {
        "country": lambda item: read.matching("[A-Za-z]{2,3}", "a country code such as DE")(item).upper(),
        "subdivision": read.text,
        "weekend": read.list_of(_weekday),
        "holidays": read.list_of(read.day),
    }
    calendar, given = CalendarSettings(**read.fields(element, readers)), read.entries(element)
    if len(set(calendar.weekend or ())) == len(WEEKDAYS):
        raise given["weekend"].error("a weekend of seven days leaves no working day")
    if calendar.country:
        _check_region(calendar.country, calendar.subdivision, given)
    elif calendar.subdivision:
        raise given["subdivision"].error("a subdivision needs a country")
    return calendar


def _check_region(country: str, subdivision: str | None, given: dict[str, Element]) -> None:
    for key, region in (("country", None), ("subdivision", subdivision)):
        try:
            public_calendar(country, region)
        except InvalidInput as error:
            raise given[key].error(str(error)) from None
