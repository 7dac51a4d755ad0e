import html
import json
import shlex
from subprocess import CalledProcessError
from urllib.parse import quote, quote_plus

import pydantic
import pytest

from tasklet_container.host.output import LogBuffer
from tasklet_container.model.secrets import MASK, Masker, is_secret, mask

ESCAPINGS = [
    str, repr, ascii, json.dumps, quote, quote_plus, html.escape, shlex.quote,
    lambda text: repr(text.encode()),
    lambda text: repr(f"'{text}\""),
    lambda text: repr(json.dumps({"p": text})),
    lambda text: str(CalledProcessError(1, ["mysql", f"-p{text}"])),
    lambda text: str(CalledProcessError(1, ["sh", "-c", shlex.join(["mysql", text])])),
]  # fmt: skip


@pytest.mark.parametrize("secret", [r"Tr0ub\dor&3", "Tr0ub'é/ \"dor", "Tr0ub's\tdor"])
def test_a_secret_is_masked_in_each_common_escaping(secret):
    for escape in ESCAPINGS:
        masked = Masker([secret]).text(escape(secret))
        assert MASK in masked and "Tr0ub" not in masked and "dor" not in masked, masked


def test_which_names_are_those_of_secrets():
    secret = """secretKey apiKeys passwordHash private_key Authorization MYSQL_PWD BORG_PASSPHRASE PGPASSWORD
        X-Api-Key accessToken AWS_SECRET_ACCESS_KEY DB_PASS credentials APIKey refresh_tokens token"""
    plain = "token_count tokenCount max_tokens tokenizer secretary key primary_key author bypass passenger"
    assert [name for name in secret.split() if not is_secret(name)] == []
    assert [name for name in plain.split() if is_secret(name)] == []
    assert mask({"token_count": 12345, "apiKeys": ["a"]}) == {"token_count": 12345, "apiKeys": MASK}
    assert mask("https://h/?next=https://g&secretKey=abc&n=1").endswith(f"secretKey={MASK}&n=1")


def test_no_part_of_a_password_that_pydantic_has_shortened_is_left():
    password = "".join(f"Q{n}" for n in range(40))
    with pytest.raises(pydantic.ValidationError) as error:
        pydantic.create_model("Login", user=(str, ...)).model_validate({"password": password})
    assert "Q1" in str(error.value) and "Q" not in Masker([password]).text(str(error.value))


@pytest.mark.parametrize("others", [0, 300])
def test_overlapping_short_and_many_lined_secrets(others):
    masker = Masker(
        ["abcdef", "defghi", "123", "first line\nsecond line", *(f"n-{n}-n" for n in range(others))]
    )
    assert masker.text("abcdefghi 123 41234\n  second line") == f"{MASK} {MASK} 41234\n  {MASK}"


def test_a_secret_that_is_written_in_pieces_is_masked_however_slowly_they_come():
    log, masker, stored = LogBuffer(10**6), Masker(["hunter2-hunter2"]), b""
    for piece in ("x" * 5000 + " hun", None, None, "ter2-", None, "hunter2", " and on", None):
        log.written.extend([piece] if piece else [])
        stored += b"".join(data for _, data in log.drain(masker, 0, last=False))
    assert stored.decode() == "x" * 5000 + f" {MASK} and on"
