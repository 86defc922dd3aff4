"""Keeps secrets out of records, reports and logs, and puts them back into what runs."""

import itertools
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import quote, quote_plus, unquote

from orchestrator.util import logins

_SECRET_NAME = re.compile(
    r"(TOKEN|SECRETS?|PASSWORD|PASSWD|PWD|PASSPHRASE|CREDENTIALS?|APIKEY|(^|_)(KEY|PASS|PAT|AUTH|COOKIE))(_|$)",
    re.I,
)
_ONLY_POINTS_AT_ONE = re.compile(r"_(PATH|FILE|DIR|SOCK|MODE)$|^(OLD)?PWD$", re.I)
_PLACEHOLDER = re.compile(r"<secret:(\w+)(?::([\w:]+))?>")
_LOGIN = "URL_CREDENTIALS_"
# A shorter value would match ordinary text, and hiding it there would give it away.
_SHORTEST = 4
_LONG = 6
# What these name or say is a setting, such as KEY_SIZE=4096 or USE_AUTH=true. Short ones are in any text.
_NAMES_A_SETTING = re.compile(r"_(SIZE|LEN|LENGTH|BITS|LIMIT|COUNT|TYPE|TTL|TIMEOUT|PORT)$", re.I)
_SWITCH = re.compile(r"true|false|none|null|auto|unset|empty|basic", re.I)
# A word also starts after an escape, a colour code, or a short option as in `mysql -pword`.
_WORD_START = r"(?:(?<![^\W_])|(?<=\\[nrt])|(?<=%[0-9A-Fa-f]{2})|(?<=[\[;\d]\dm)|(?<=\[m)|(?<=(?<![\w-])-[A-Za-z]))"


def _json(text: str) -> str:
    return json.dumps(text)[1:-1]


def _percent(text: str) -> str:
    return quote(text, safe="", errors="replace")


# Records name these, so each must keep its meaning.
_SPELLINGS: dict[str, Callable[[str], str]] = {
    "": str,
    "json": _json,
    "json_utf8": lambda text: json.dumps(text, ensure_ascii=False)[1:-1],
    "json_slash": lambda text: _json(text).replace("/", "\\/"),
    "json_html": lambda text: re.sub("[<>&]", lambda match: f"\\u{ord(match[0]):04x}", _json(text)),
    "json_twice": lambda text: _json(_json(text)),
    "repr": lambda text: repr(text)[1:-1],
    "repr_quoted": lambda text: repr('"' + text)[2:-1],
    "bytes": lambda text: repr(text.encode(errors="replace"))[2:-1],
    "shell": lambda text: text.replace("'", "'\"'\"'"),
    "shell_trace": lambda text: text.replace("'", "'\\''"),
    "percent": _percent,
    "percent_lower": lambda text: re.sub("%..", lambda match: match[0].lower(), _percent(text)),
    "percent_path": lambda text: quote(text, errors="replace"),
    "percent_form": lambda text: quote_plus(text, errors="replace"),
}


class Missing(Exception):
    """The environment cannot give what a placeholder stands for."""


def is_secret(name: str, value: str) -> bool:
    """Whether a variable's name marks it as a secret, or its value holds a URL with a password or a token."""
    named = _SECRET_NAME.search(name) and not _ONLY_POINTS_AT_ONE.search(name)
    return bool(value and (named or any(logins.find(value))))


def _parts(name: str, value: str) -> Iterator[tuple[str, str]]:
    yield "", value
    for number, line in enumerate(value.splitlines(), 1):
        yield f"line{number}", line
    found = [value] if name.startswith(_LOGIN) else [value[span.start : span.end] for span in logins.find(value)]
    for number, login in enumerate(found, 1):
        for label, part in logins.parts(login).items():
            yield f"{label}{number}", part
            yield f"{label}{number}_decoded", unquote(part)


def _is_searched_for(name: str, label: str, part: str) -> bool:
    if len(part) >= _LONG:
        return True
    is_ordinary = label.startswith("line") or _SWITCH.fullmatch(part) or _NAMES_A_SETTING.search(name)
    return len(part.strip()) >= _SHORTEST and not is_ordinary


def _pattern(secret: str) -> str:
    """Returns a regex for a secret. A short word or number matches only alone, so `test` leaves `latest` as it is."""
    if len(secret) < _LONG and secret.isdigit():
        return rf"{_WORD_START}(?<!\d\.){secret}(?![^\W_]|\.\d)"
    if len(secret) < _LONG and secret.isalpha():
        return rf"{_WORD_START}{secret}(?![^\W_])"
    return re.escape(secret)


def _forms(name: str, value: str) -> dict[str, str]:
    """Maps each text that would reveal a secret to a label that says how it is made from the value."""
    forms: dict[str, str] = {}
    for label, part in _parts(name, value):
        if _is_searched_for(name, label, part) and part not in forms:
            for spelling, spell in _SPELLINGS.items():
                forms.setdefault(spell(part), ":".join(filter(None, (label, spelling))))
    return forms


def _map_text(data: Any, change: Callable[[str], str]) -> Any:
    if isinstance(data, str):
        return change(data)
    if isinstance(data, dict):
        return {_map_text(key, change): _map_text(value, change) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [_map_text(value, change) for value in data]
    return data


def _texts(data: Any) -> list[str]:
    found: list[str] = []

    def note(text: str) -> str:
        found.append(text)
        return text

    _map_text(data, note)
    return found


def names_in(data: Any) -> set[str]:
    """Returns the names in everything that looks like a placeholder."""
    return {match[1] for text in _texts(data) for match in _PLACEHOLDER.finditer(text)}


def with_logins(data: Any, *environments: Mapping[str, str]) -> list[Mapping[str, str]]:
    """Returns the environments, with a variable for each new login in the data, so its password is found alone too."""
    texts = map(Secrets(*environments).hide_variables, _texts(data))
    found = ({_login_name(login): text[login.start : login.end]} for text in texts for login in logins.find(text))
    return [*found, *environments]


def _login_name(login: logins.Login) -> str:
    return _LOGIN + re.sub(r"\W", "_", login.host.upper())


class Secrets:
    """Replaces the secrets of some environments, and the logins in URLs, by placeholders that name variables."""

    def __init__(self, *environments: Mapping[str, str]) -> None:
        self._known: dict[str, tuple[str, str, str]] = {}
        """By text, its variable's name and value, and its label."""
        for name, value in (item for env in environments for item in env.items() if is_secret(*item)):
            for text, label in _forms(name, value).items():
                # A variable that is the text itself is the easier one to set again.
                if not label or text not in self._known:
                    self._known[text] = name, value, label

    def _placeholder(self, name: str, value: str, label: str = "") -> str:
        return f"<secret:{name}>"

    def hide_variables(self, text: str) -> str:
        if not (present := [known for known in self._known if known in text]):
            return text
        # One pass, which steps over our own placeholders: text is hidden on the node and again by the driver.
        ours = {f"<secret:{name}>" for name, _, _ in self._known.values()}
        pattern = "|".join(map(_pattern, sorted((*present, *ours), key=len, reverse=True)))
        return re.sub(pattern, lambda m: m[0] if m[0] in ours else self._placeholder(*self._known[m[0]]), text)

    def hide(self, text: str) -> str:
        if not text:
            return text
        text = self.hide_variables(text)
        pieces: list[str] = []
        position = 0
        for login in logins.find(text):
            pieces += text[position : login.start], self._placeholder(_login_name(login), text[login.start : login.end])
            position = login.end
        return "".join((*pieces, text[position:]))

    def hide_within(self, data: Any) -> Any:
        """Hides the secrets in all the text of nested data, keys included."""
        return _map_text(data, self.hide)

    def hide_env(self, env: Mapping[str, str]) -> dict[str, str]:
        return {k: self._placeholder(k, v) if is_secret(k, v) else self.hide(v) for k, v in env.items()}


class Restorable(Secrets):
    """Hides secrets so that `restore` can rebuild the exact text.

    A placeholder names one value, and labels its spelling.
    """

    def __init__(self, *environments: Mapping[str, str], named: Mapping[str, str], literal: Iterable[str]) -> None:
        """`named` are the names that an earlier record gave, and `literal` those in the user's own text."""
        super().__init__(*environments)
        self._values: dict[str, str | None] = {**named, **dict.fromkeys(literal)}
        self.names: set[str] = set()

    def _placeholder(self, name: str, value: str, label: str = "") -> str:
        choices = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(2)))
        free = next(choice for choice in choices if self._values.setdefault(choice, value) == value)
        self.names.add(free)
        return f"<secret:{free}:{label}>" if label else f"<secret:{free}>"


def restore(data: Any, environment: Mapping[str, str], ours: Collection[str] | None) -> Any:
    """Puts hidden values back. Other placeholders than `ours` are text. With None, all are ours."""

    def original(match: re.Match[str]) -> str:
        name, label = match.groups()
        if ours is not None and name not in ours:
            return match[0]
        if not (value := environment.get(name)):
            what = "the text between :// and @ in that URL" if name.startswith(_LOGIN) else "its value"
            raise Missing(f"the record does not keep the secret in '{match.string[:200]}'", f"Set {name} to {what}.")
        forms = {"": value} | {form: text for text, form in _forms(name, value).items()}
        if (text := forms.get(label or "")) is None:
            raise Missing(f"{match[0]} cannot be made from this {name}", f"Set {name} to the value that the run had.")
        return text

    return _map_text(data, lambda text: _PLACEHOLDER.sub(original, text))
