import json
import shlex
from urllib.parse import quote, quote_plus

import pytest

from orchestrator.core.secrets import Secrets, is_secret

AWKWARD = "pa\"ss\\w'ö rd/&x"


@pytest.mark.parametrize(
    ("text", "login"),
    [
        ("pg://u:a/b@db", "u:a/b"),
        ("pg://u:a@b/c@db:5432/x", "u:a@b/c"),
        ('pg://u:a"b#c?d@db', 'u:a"b#c?d'),
        ("redis://:12345@db", ":12345"),
        ("smtp://me@site.org:pw@db", "me@site.org:pw"),
        ("git+https://TOKEN@db/repo.git@v1", "TOKEN"),
        ("HTTP://TOKEN@db:8080/@scope", "TOKEN"),
        ("https://TOKEN:x-oauth-basic@db", "TOKEN:x-oauth-basic"),
        ("nats://s3cr3t0123456789abc@db", "s3cr3t0123456789abc"),
        ('{"a":"http://other,https://u:pw@db","mail":"me@site"}', "u:pw"),
        ('"https:\\/\\/u:pw@db\\/x"', "u:pw"),
    ],
)
def test_a_login_is_hidden_although_no_variable_holds_it(text, login):
    hidden = Secrets().hide(f"see {text} now")
    assert hidden == f"see {text.replace(login, '<secret:URL_CREDENTIALS_DB>')} now" == Secrets().hide(hidden)
    assert Secrets().hide_env({"URL": text}) == {"URL": "<secret:URL>"}


@pytest.mark.parametrize(
    "text",
    [
        "ssh://git@host",
        "ssh://git@host:22/repo@v1",
        "http://host:8080/@scope/pkg",
        "http://[::1]:8080/@scope/pkg",
        "https://host/pkg@1.0?mail=a@b",
        "docker://image:tag@sha256:0123",
        '{"url":"http://host","mail":"a@b"}',
        "https://$TOKEN@host pg://u:${PASS}@db pg://u:***@db",
    ],
)
def test_other_urls_stay(text):
    assert Secrets().hide(text) == text and not is_secret("URL", text)


def test_pwd_is_a_password_except_in_the_shells_own_variables():
    names = ["MYSQL_PWD", "DBPWD", "PWD", "OLDPWD", "DB_PWD_FILE"]
    assert [name for name in names if is_secret(name, "x")] == ["MYSQL_PWD", "DBPWD"]


@pytest.mark.parametrize(
    "spell",
    [
        json.dumps,
        repr,
        quote,
        quote_plus,
        shlex.quote,
        lambda text: quote(text, safe=""),
        lambda text: json.dumps(text, ensure_ascii=False),
        lambda text: json.dumps(json.dumps(text)),
        lambda text: repr(text.encode())[1:],
    ],
)
def test_an_escaped_secret_is_hidden_in_keys_and_values(spell):
    ((key, [value]),) = Secrets({"TOKEN": AWKWARD}).hide_within({spell(AWKWARD): [spell(AWKWARD)]}).items()
    assert key == value and key.strip("\"'\\") == "<secret:TOKEN>"


def test_a_urls_password_is_hidden_alone_and_decoded():
    assert Secrets({"DB": "pg://u:a%2Fb/cdef@db"}).hide("a%2Fb/cdef a/b/cdef") == "<secret:DB> <secret:DB>"


def test_hiding_twice_changes_nothing():
    hide = Secrets({"TOKEN": "secret"}).hide
    assert hide(hide("a secret")) == "a <secret:TOKEN>"


@pytest.mark.parametrize("piece", ["://", "://a:", "a", ":", "@", "://a:b/"])
def test_a_flood_that_holds_no_login_is_left_as_it_is(piece):
    """A search that is not linear would never end here."""
    text = f"@ x://{piece * (300_000 // len(piece))}"
    assert Secrets({"TOKEN": "abcdefg"}).hide(text) == text
