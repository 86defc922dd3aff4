"""Finds the passwords and tokens in URLs. People leave `/` and `@` in them unescaped, so no URL parser will do."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_SCHEME_END = re.compile(r":(?://|\\/\\/)")
_WORD = re.compile(r"\S*")
_USER = re.compile(r"""[^:/?#\\"<>\[\],]*""")
_PORT = re.compile(r"""(\d{1,5}|\$\w+|\$?\{\w+\})[/?#\\"',;)]""")
_USUAL_PORT = re.compile(r"22|80|443|[3-9]000|8\d{3}|9\d{3}|3128")
_ACCOUNT = re.compile(r"|user.*|admin|root|me|u", re.I)
_SERVER = re.compile(r".*host.*|.*\..*\..*|.*\.(com|org|net|io|ai|dev|edu|gov|local|internal|svc|example)|\$.*", re.I)
# Before the @, the end of a quoted URL, a query's key, or a path like /@scope.
_NO_PASSWORD = re.compile(r"""["'][,:;)}\]]|\\n|[?&]\w{1,99}=|/\Z""")
_NO_HOST = re.compile(r"|v?\d+(\.\d+){0,2}|v\d.*|\dx\.\w+|sha256|latest|main|master|HEAD")
_UNQUOTED = re.compile(r"""[^"'<>]*""")
_HOST = re.compile(r"[A-Za-z0-9.-]{0,253}")
_STAND_IN = re.compile(r"\$[A-Z_][A-Z0-9_]*|\$?\{\w+\}|\*+|<secret:[\w:]+>")
# No account has a name like this.
_TOKEN = re.compile(r"(?=.*\d).{16,}")


class Login(NamedTuple):
    """Where the text between a URL's `://` and its `@` is, and the host that it is for."""

    start: int
    end: int
    host: str


def find(text: str) -> Iterator[Login]:
    """Yields each login in the text. A search stops at the next URL, which keeps the time linear."""
    if "@" not in text:
        return
    marks = _SCHEME_END.finditer(text)
    following = next(marks, None)
    while mark := following:
        following = next(marks, None)
        if "@" not in (rest := text[mark.end() : following.start() if following else len(text)]):
            continue
        rest = _start_of(_WORD, rest)
        is_web = text[max(0, mark.start() - 5) : mark.start()].lower().endswith(("http", "https"))
        if length := _login_length(rest, is_web):
            yield Login(mark.end(), mark.end() + length, _start_of(_HOST, rest[length + 1 :]))


def parts(login: str) -> dict[str, str]:
    """Returns the pieces of a login that a program may print without the URL."""
    user, _, password = login.partition(":")
    found = {"login": login, "password": password, "token": user if _TOKEN.match(user) else ""}
    # Where the URL's path has an @ too, the login may have ended at the first.
    return found | {"password_start": password.partition("@")[0]}


def _login_length(rest: str, is_web: bool) -> int:
    user = _start_of(_USER, rest)
    after = rest[len(user) :]
    if after.startswith(":") and "@" in after and not _is_a_port(user, after[1:]):
        password, _, beyond = after[1:].partition("@")
        if _STAND_IN.fullmatch(password):
            return len(user) + 1 + len(password) if _TOKEN.match(user) and not _STAND_IN.fullmatch(user) else 0
        # An image's digest follows an @ too.
        if not beyond.startswith("sha256:"):
            return len(rest) - len(beyond) + _start_of(_UNQUOTED, beyond).rfind("@")
    token = user.rpartition("@")[0]
    return len(token) if (is_web or _TOKEN.match(token)) and not _STAND_IN.fullmatch(token) else 0


def _is_a_port(name: str, after: str) -> bool:
    """Whether `name:8080/a@b` is a server and a path. It could as well be a login, so the words around it decide."""
    if not (port := _PORT.match(after)):
        return False
    before, _, beyond = after.partition("@")
    if not port[1].isdigit() or _NO_PASSWORD.search(before):
        return True
    if _ACCOUNT.fullmatch(name):
        return False
    host = _start_of(_HOST, beyond)
    is_a_server = "@" not in name and _SERVER.fullmatch(name[-253:])
    if is_a_server or (_NO_HOST.fullmatch(host) and not beyond.startswith("[")):
        return True
    return bool(_USUAL_PORT.fullmatch(port[1])) and port[0].endswith("/") and "." not in host


def _start_of(pattern: re.Pattern[str], text: str) -> str:
    match = pattern.match(text)
    return match[0] if match else ""
