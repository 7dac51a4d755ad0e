import ssl
import subprocess
from email import message_from_string, policy

import pytest

from tasklet_container.host.shell import mail
from tests.support.rig import until
from tests.support.smtp import SmtpServer

COMMANDS = r"""
mail_to: ops@example.org, root
commands:
  quiet: {run: "true"}
  talks: {run: 'printf "Größe\n.\n%s\n" "$API_TOKEN"', env: {API_TOKEN: hunter22}}
  fails: {run: echo broken >&2; exit 1, mail_from: cron@example.org}
"""


def test_any_output_is_mailed_and_a_server_that_fails_or_hangs_costs_no_job(bare_rig):
    with SmtpServer() as server:
        bare_rig.settings(
            f"alerts: {{mail: 'smtp://me:p%40ss@127.0.0.1:{server.port}?from=jobs@example.org'}}"
        )
        bare_rig.write("profiles/default/ops.commands.yaml", COMMANDS)
        client = bare_rig.start()
        jobs = [client.tasklet(name).submit().wait(30) for name in ("quiet", "talks", "fails")]
        assert [job.state for job in jobs] == ["succeeded", "succeeded", "failed"]
        talks, fails = server.messages
        assert (talks.get_content(), talks.recipients) == (
            "Größe\n.\n********\n",
            ["ops@example.org", "root"],
        )
        assert (talks["From"], fails["From"]) == ("jobs@example.org", "cron@example.org")
        assert "ops.fails" in fails["Subject"] and fails.get_content() == "broken\n"
        assert server.logins[0] == ("me", "p@ss")

        server.mode = "refuse"
        job = client.tasklet("talks").submit().wait(30)
        assert job.state == "succeeded" and "not today" in job.warnings[0]

        server.mode, hosts = "hang", bare_rig.hosts()
        job = client.tasklet("talks").submit()
        until(lambda: server.hanging)
        job.cancel()
        assert "had to stop" in job.wait(20).warnings[0] and bare_rig.hosts() == hosts


def test_without_a_server_the_machines_sendmail_gets_the_mail(sandbox, tmp_path, monkeypatch):
    (sendmail := tmp_path / "sendmail").write_text(
        f'#!/bin/sh\necho "$@" > {tmp_path}/words; cat > {tmp_path}/mail'
    )
    sendmail.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:/usr/bin:/bin")
    with sandbox(COMMANDS) as box:
        assert not box.submit("talks").warnings
        message = message_from_string((tmp_path / "mail").read_text(), policy=policy.default)
        assert (message["To"], message.get_content()) == ("ops@example.org, root", "Größe\n.\n********\n")
        assert (tmp_path / "words").read_text() == "-i -t\n"
        sendmail.write_text("#!/bin/sh\nexit 75")
        assert "sendmail exited with code 75" in box.submit("talks").warnings[0]


def test_a_password_goes_to_another_machine_only_over_verified_tls(tmp_path, monkeypatch):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=mail -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    (context := ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)).load_cert_chain(certificate, key)
    monkeypatch.setattr(mail, "_is_local", lambda host: False)
    message = message_from_string("From: a@example.org\nTo: b@example.org\n\nHello", policy=policy.default)

    def send(scheme, server):
        mail._send_by_smtp(message, f"{scheme}://me:secret@127.0.0.1:{server.port}")

    with SmtpServer() as plain, SmtpServer(tls_context=context) as upgrading:
        for server, words in ((plain, "STARTTLS"), (upgrading, "certificate")):
            with pytest.raises(OSError, match=words):
                send("smtp", server)
        assert plain.logins == upgrading.logins == []
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        send("smtp", upgrading)
        with SmtpServer(ssl_context=context) as encrypted:
            send("smtps", encrypted)
        assert len(upgrading.messages) == len(encrypted.messages) == 1
