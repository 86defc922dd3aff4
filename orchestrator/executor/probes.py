"""Listening sockets, and test connections to a head or between nodes."""

import contextlib
import secrets
import socket
import threading
from urllib.parse import urlsplit

from orchestrator.executor.facts import Probe

_PROBE_SECONDS = 4
_CONNECT_SECONDS = 5


def listen(address: str) -> socket.socket:
    """Listens on a free port, which the kernel picks."""
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    return socket.create_server((address, 0), family=family, backlog=4096)


def await_probes(address: str) -> Probe | None:
    try:
        listener = listen(address)
    except OSError:
        return None
    probe = Probe(address, listener.getsockname()[1], secrets.token_hex(8))
    threading.Thread(target=_greet, args=(listener, probe.greeting), daemon=True).start()
    return probe


def _greet(listener: socket.socket, greeting: str) -> None:
    listener.settimeout(600)
    with listener, contextlib.suppress(OSError):
        while True:
            with listener.accept()[0] as caller:
                caller.sendall(greeting.encode())


def answers(target: Probe) -> bool:
    address, port, greeting = target
    try:
        with socket.create_connection((address, port), _PROBE_SECONDS) as connection:
            return connection.recv(64) == greeting.encode()
    except OSError:
        return False


def connect_error(address: str) -> str | None:
    """Why no TCP connection can be made to host:port, or None if one can."""
    try:
        parts = urlsplit(f"//{address}")
        if not parts.hostname or not parts.port:
            return "it is not of the form host:port"
        socket.create_connection((parts.hostname, parts.port), _CONNECT_SECONDS).close()
    except (OSError, ValueError) as error:
        return str(getattr(error, "strerror", None) or error)
    return None
