"""Reaches hosts with the system's `ssh`, so that the user's keys, agent, jump hosts and check of host keys apply."""

import re
import shlex
import shutil
import subprocess

from orchestrator.model.way_in import WayIn
from orchestrator.util.errors import bad_input

_CONNECT_SECONDS = 10
_OPTIONS = (
    "BatchMode=yes",  # Nobody can answer a hundred prompts at once. An unknown host key is then refused.
    "ClearAllForwardings=yes",  # A port can be forwarded only once.
    "RemoteCommand=none",
)
_REMEDIES = {
    "host key": "Check its host key, and record it by logging in once with ssh.",
    "permission denied": "Check the user's name, and that ssh logs in without a prompt, as with a key in ssh-agent.",
    "could not resolve": "Check its name.",
}


class Ssh:
    """The `Transport` of --hosts."""

    name = "ssh"

    def __init__(self, way_in: WayIn) -> None:
        if not shutil.which("ssh"):
            raise bad_input("there is no ssh on the PATH", "Install OpenSSH's client.")
        self.way_in = way_in
        self._command = ["ssh", "-T", *(["-F", way_in.ssh_config] if way_in.ssh_config else [])]
        self._command += [f"-o{option}" for option in _OPTIONS]
        if not (seconds := self._users_timeout()):
            self._command.append(f"-oConnectTimeout={_CONNECT_SECONDS}")
        self.straggler_seconds = 20.0 + (seconds or _CONNECT_SECONDS)
        self.first_answer_seconds = 2 * self.straggler_seconds

    def _users_timeout(self) -> int | None:
        """The ConnectTimeout of ssh's configuration, which an option of ours would override."""
        asking = [*self._command, "-G", "--", next(iter(self.way_in.hosts.values()))]
        shown = subprocess.run(asking, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
        if shown.returncode:
            raise bad_input(f"ssh: {' '.join(shown.stderr.split())}", "Check ssh's configuration, and --ssh-config.")
        found = re.search(r"^connecttimeout (\d+)$", shown.stdout, re.M)
        return int(found[1]) if found else None

    def argv(self, host: str, script: str) -> list[str]:
        return [*self._command, "--", self.way_in.hosts[host], shlex.join(["sh", "-c", script])]

    def remedy(self, words: str) -> str:
        known = (remedy for sign, remedy in _REMEDIES.items() if sign in words.lower())
        return next(known, "Check its power and network, and that its sshd runs.")

    def is_throttled(self, words: str) -> bool:
        """A jump host's sshd drops connections before its greeting when over ten wait to log in (MaxStartups)."""
        return (
            bool(re.search("exchange_identification|Connection (closed|reset) by", words))
            and "open failed" not in words
        )
