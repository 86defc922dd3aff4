"""Keeps the environment's secrets out of records, reports and logs."""

import re
from collections.abc import Callable, Mapping
from typing import Any

_SECRET_NAME = re.compile(
    r"(TOKEN|SECRETS?|PASSWORD|PASSWD|PASSPHRASE|CREDENTIALS?|APIKEY|(^|_)(KEY|PASS|PAT|AUTH|COOKIE))(_|$)",
    re.I,
)
_ONLY_POINTS_AT_ONE = re.compile(r"_(PATH|FILE|DIR|SOCK|MODE)$", re.I)
_URL_WITH_PASSWORD = re.compile(r"://[^/\s:@]*:([^/\s@]+)@")
_PLACEHOLDER = re.compile(r"<secret:(\w+)>")
# A shorter value would match ordinary text, and hiding it there would give it away.
_SHORTEST = 6


def is_secret(name: str, value: str) -> bool:
    """A variable is a secret if its name says so, or if its value is a URL with a password."""
    named = _SECRET_NAME.search(name) and not _ONLY_POINTS_AT_ONE.search(name)
    return bool(value and (named or _URL_WITH_PASSWORD.search(value)))


def _map_text(data: Any, change: Callable[[str], str]) -> Any:
    if isinstance(data, str):
        return change(data)
    if isinstance(data, dict):
        return {key: _map_text(value, change) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [_map_text(value, change) for value in data]
    return data


class Secrets:
    """Replaces the secret values of some environments by placeholders that name their variables."""

    def __init__(self, *environments: Mapping[str, str]) -> None:
        self._names: dict[str, str] = {}
        for name, value in (item for env in environments for item in env.items() if is_secret(*item)):
            for part in (value, *value.splitlines(), *_URL_WITH_PASSWORD.findall(value)):
                if len(part) >= _SHORTEST:
                    self._names[part] = name

    def hide(self, text: str) -> str:
        for value in sorted(self._names, key=len, reverse=True):
            text = text.replace(value, f"<secret:{self._names[value]}>")
        return text

    def hide_within(self, data: Any) -> Any:
        return _map_text(data, self.hide)

    def hide_env(self, env: Mapping[str, str]) -> dict[str, str]:
        return {k: f"<secret:{k}>" if is_secret(k, v) else self.hide(v) for k, v in env.items()}


def restore(data: Any, environment: Mapping[str, str]) -> Any:
    """Puts hidden values back. Raises KeyError with the name of one that the environment lacks."""
    return _map_text(data, lambda text: _PLACEHOLDER.sub(lambda match: environment[match[1]], text))
