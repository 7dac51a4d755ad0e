"""Mailing a command's output, through the machine's sendmail or the SMTP server in `alerts.mail`."""

import ipaddress
import os
import pwd
import shutil
import smtplib
import socket
import ssl
import subprocess
import threading
from contextlib import suppress
from email.message import EmailMessage
from email.utils import formatdate, make_msgid
from urllib.parse import parse_qs, unquote, urlsplit

from ...authoring.monitor import Monitor
from ...config.shell_commands import Command
from ..runs import HostRun
from .launch import start_apart

_TIMEOUT = 30.0
#: What the mail gets once the run has been told to stop.
_AFTER_STOP = 1.0


def mail_output(command: Command, run: HostRun, output: str) -> None:
    """A mail that cannot be sent is a warning of the run, whose log has the output anyway."""
    recipients, server = command.mail_to or [], run.setup.mail_server
    problem = ["it was not sent before the run had to stop"]

    def send() -> None:
        try:
            message = _message(command, run, output)
            _send_by_smtp(message, server) if server else _send_by_sendmail(message)
            problem.clear()
        except (OSError, ValueError, subprocess.SubprocessError) as error:
            problem[0] = str(error) or type(error).__name__

    # On a thread of its own, so that a silent server cannot keep the run from stopping.
    sender = threading.Thread(target=send, name="mail", daemon=True)
    sender.start()
    while sender.is_alive() and run.stop is None:
        sender.join(0.1)
    sender.join(_AFTER_STOP)
    for cause in problem[:]:
        Monitor(run).warn(f"The output could not be mailed to {', '.join(recipients)}: {cause}")


def _message(command: Command, run: HostRun, output: str) -> EmailMessage:
    machine, user = socket.gethostname(), "tasklets"
    with suppress(KeyError):
        user = pwd.getpwuid(os.geteuid()).pw_name
    senders = parse_qs(urlsplit(run.setup.mail_server or "").query).get("from", [f"{user}@{machine}"])
    message = EmailMessage()
    message["From"] = command.mail_from or senders[0]
    message["To"] = ", ".join(command.mail_to or ())
    message["Subject"] = f"Output of {run.tasklet} on {machine} (job {run.job_id})"
    message["Date"] = formatdate(localtime=True)
    message["Message-ID"] = make_msgid(domain=machine)
    message["Auto-Submitted"] = "auto-generated"
    message.set_content(run.clean(output), cte="quoted-printable")
    return message


def _send_by_sendmail(message: EmailMessage) -> None:
    if not (program := shutil.which("sendmail") or shutil.which("sendmail", path="/usr/sbin:/usr/lib")):
        raise OSError("this machine has no sendmail; name an SMTP server as alerts.mail in tasklets.yaml")
    with start_apart([program, "-i", "-t"], stdin=subprocess.PIPE) as sendmail:
        try:
            sendmail.communicate(message.as_bytes(), _TIMEOUT)
        finally:
            sendmail.kill()
    if sendmail.returncode:
        raise OSError(f"sendmail exited with code {sendmail.returncode}")


def _send_by_smtp(message: EmailMessage, server: str) -> None:
    url, context = urlsplit(server), ssl.create_default_context()
    host, greeting = url.hostname or "localhost", socket.gethostname()
    with (
        smtplib.SMTP_SSL(host, url.port or 465, greeting, timeout=_TIMEOUT, context=context)
        if url.scheme == "smtps"
        else smtplib.SMTP(host, url.port or 25, greeting, _TIMEOUT)
    ) as smtp:
        smtp.ehlo_or_helo_if_needed()
        # A password never crosses a network in the clear: without STARTTLS there, the mail fails.
        if url.scheme == "smtp" and not _is_local(host) and (url.username or smtp.has_extn("starttls")):
            smtp.starttls(context=context)
        if url.username:
            smtp.login(unquote(url.username), unquote(url.password or ""))
        if refused := smtp.send_message(message):
            raise OSError(f"the server refused {', '.join(refused)}")


def _is_local(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"
