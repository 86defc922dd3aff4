"""A `command` for two ranks that prints the Mbit/s between them. It spares each retest an import of torch."""

import os
import socket
import time

BYTES = 2**19


def connect(address):
    while True:
        try:
            return socket.create_connection(address)
        except ConnectionRefusedError:  # The other rank is not yet listening.
            time.sleep(0.02)


if __name__ == "__main__":
    address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    if os.environ["RANK"] == "0":
        with socket.create_server(address) as server, server.accept()[0] as link:
            started = time.monotonic()
            link.sendall(bytes(BYTES))
            link.recv(1)
            speed = b"speed=%f" % (8e-6 * BYTES / (time.monotonic() - started))
            link.sendall(speed)
    else:
        with connect(address) as link, link.makefile("rb") as stream:
            stream.read(BYTES)
            link.sendall(b".")
            speed = stream.read()
    print(speed.decode())
