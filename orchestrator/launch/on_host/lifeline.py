"""A connection from each host to the head's keeper. It shows which of the head's addresses work, and when a run ends.

A host's Ray lives as long as its lifeline, and not as long as its ssh connection. Otherwise a hiccup of the user's own
network would take a healthy node out of the run.
"""

import contextlib
import secrets
import selectors
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import cast

_CONNECT_SECONDS = 3
# The kernel gives a silent head up after two minutes, however busy the two hosts are.
_KEEP_ALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 9}


class Anchor:
    """The head's end. Its connections close when its process ends."""

    def __init__(self) -> None:
        self._listener = socket.create_server(("", 0), backlog=4096)
        self.port: int = self._listener.getsockname()[1]
        self.greeting = secrets.token_hex(8)
        self._is_listening = True
        threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self) -> None:
        """Greets each caller, and holds its connection until it hangs up, which those that only try do at once."""
        held = selectors.DefaultSelector()
        held.register(self._listener, selectors.EVENT_READ)
        while True:
            for key, _ in held.select():
                if key.fileobj is self._listener and self._is_listening:
                    with contextlib.suppress(OSError):
                        connection, _ = self._listener.accept()
                        held.register(connection, selectors.EVENT_READ)
                        connection.sendall(self.greeting.encode())
                else:
                    cast(socket.socket, held.unregister(key.fileobj).fileobj).close()

    def stop_listening(self) -> None:
        self._is_listening = False
        self._listener.shutdown(socket.SHUT_RDWR)


def connect(address: str, port: int, greeting: str) -> socket.socket:
    """Raises OSError unless the head itself answers."""
    connection = socket.create_connection((address, port), _CONNECT_SECONDS)
    if connection.recv(len(greeting), socket.MSG_WAITALL) != greeting.encode():
        connection.close()
        raise ConnectionError("another machine answers there")
    connection.settimeout(None)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in _KEEP_ALIVE.items():
        connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)
    return connection


def try_each(addresses: list[str], port: int, greeting: str) -> tuple[dict[str, str], dict[str, str]]:
    """By the head's address: this host's own address where the head answers, and the error where it does not."""
    own, errors = {}, {}

    def attempt(address: str) -> None:
        try:
            with connect(address, port, greeting) as connection:
                own[address] = connection.getsockname()[0]
        except OSError as error:
            errors[address] = str(error.strerror or error)

    with ThreadPoolExecutor(len(addresses)) as pool:
        list(pool.map(attempt, addresses))
    return own, errors


def wait_for_end(connection: socket.socket) -> None:
    with contextlib.suppress(OSError):
        connection.recv(1)
