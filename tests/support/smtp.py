"""A real SMTP server on a free local port."""

import asyncio
import socket
from email import message_from_bytes, policy

from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult


class SmtpServer:
    """`mode` is "accept", "refuse" or "hang". `options` go to aiosmtpd, such as `tls_context`."""

    def __init__(self, **options):
        self.mode, self.messages, self.logins, self.hanging = "accept", [], [], 0
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self._controller = Controller(
            self, "127.0.0.1", self.port, authenticator=self._log_in, auth_require_tls=False, **options
        )

    def __enter__(self):
        self._controller.start()
        return self

    def __exit__(self, *_):
        self._controller.stop()

    def _log_in(self, server, session, envelope, mechanism, given):
        self.logins.append((given.login.decode(), given.password.decode()))
        return AuthResult(success=True)

    async def handle_DATA(self, server, session, envelope):
        if self.mode == "hang":
            self.hanging += 1
            await asyncio.Event().wait()
        if self.mode == "refuse":
            return "554 not today"
        message = message_from_bytes(envelope.content.replace(b"\r\n", b"\n"), policy=policy.default)
        message.recipients = envelope.rcpt_tos
        self.messages.append(message)
        return "250 OK"
