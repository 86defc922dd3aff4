import json
import shlex
from urllib.parse import quote, quote_plus

import pytest

from orchestrator.util.secrets import Restorable, Secrets, is_secret, restore

AWKWARD = "pa\"ss\\w'ö rd/&x"


@pytest.mark.parametrize(
    ("text", "login"),
    [
        ("pg://u:a/b@db", "u:a/b"),
        ("pg://u:a@b/c@db:5432/x", "u:a@b/c"),
        ('pg://u:a"b#c?d@db', 'u:a"b#c?d'),
        ("redis://:12345@db", ":12345"),
        ("redis://:6379/x@db", ":6379/x"),
        ("https://user:1234/abc@db", "user:1234/abc"),
        ("https://user:8080/abc@db/x", "user:8080/abc"),
        ("https://bob:8080#x@db", "bob:8080#x"),
        ("pg://bob.smith:12?x;y@db:5432/x", "bob.smith:12?x;y"),
        ("pg://bob:12,ab'c@db", "bob:12,ab'c"),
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
        "http://host:8080/a@b",
        "http://minio:9000/bucket/a@b",
        "http://10.0.0.1:1234/users/me@site.org",
        "https://api.site.org:1234/users/me@site.org",
        "http://wiki:81/find?mail=me@site.org",
        "http://git:81/repo@v1.2",
        "http://db:$PORT/a@b",
        '{"url":"http://db:81","mail":"a@b"}',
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


@pytest.mark.parametrize("piece", ["://", "://a:", "a", ":", "@", "://a:b/", "://a:1/", "a."])
def test_a_flood_that_holds_no_login_is_left_as_it_is(piece):
    """A search that is not linear would never end here."""
    text = f"@ x://{piece * (300_000 // len(piece))}"
    assert Secrets({"TOKEN": "abcdefg"}).hide(text) == text


@pytest.mark.parametrize(
    ("secret", "text", "expected"),
    [
        ("test", "test: the latest tests, pw=test", "*: the latest tests, pw=*"),
        ("abcde", r'-pabcde "a\\nabcde" a%20abcde my_abcde' + " \x1b[0mabcde", r'-p* "a\\n*" a%20* my_*' + " \x1b[0m*"),
        ("1234", "pin 1234. 0.1234 1234.5 51234 a1234f", "pin *. 0.1234 1234.5 51234 a1234f"),
        ("x7Qp", "glued:ax7Qpb", "glued:a*b"),
        ('a"/b', r"a\"/b a%22%2Fb", "* *"),
        ("abc", "abc", "abc"),
        ("true", "it is true", "it is true"),
    ],
)
def test_a_short_secret_is_hidden_where_it_is_no_part_of_ordinary_text(secret, text, expected):
    hide = Secrets({"TOKEN": secret}).hide
    assert hide(text) == expected.replace("*", "<secret:TOKEN>") == hide(hide(text))
    known = Restorable({"TOKEN": secret}, named={}, literal=())
    assert restore(known.hide(text), {"TOKEN": secret}, known.names) == text


def test_short_settings_and_short_lines_of_a_key_are_not_searched_for():
    known = Secrets({"KEY_SIZE": "4096", "SSH_KEY": "----\nabcdefgh\n----"})
    assert known.hide("size 4096 ---- abcdefgh") == "size 4096 ---- <secret:SSH_KEY>"


def test_a_urls_short_password_is_hidden_alone():
    assert Secrets({"DB": "pg://u:hunt@db"}).hide("password hunt refused") == "password <secret:DB> refused"
