"""Keeps a run folder here in step with the one that the driver writes on the head."""

import json
import time
from collections.abc import Iterable, Iterator
from concurrent import futures
from pathlib import Path
from typing import Any

from orchestrator.evidence import record
from orchestrator.launch.hosts.channel import Channel, Disconnected
from orchestrator.launch.on_host import pieces
from orchestrator.launch.on_host.keeper import JOURNAL, Keeper

_ANSWER_SECONDS = 120
_POLL_SECONDS = 0.3


def answer_to(call: futures.Future[Any]) -> Any:
    """Counts its waits and not the time, so that a laptop which has slept gives the head a chance to answer."""
    for _ in range(_ANSWER_SECONDS):
        if futures.wait([call], 1).done:
            return call.result()
    raise Disconnected(f"no answer in {_ANSWER_SECONDS} s")


def upload(head: Channel, where: str, folder: Path, names: Iterable[str]) -> None:
    for batch in pieces.batches(pieces.read(folder, names, {})):
        answer_to(head.ask(Keeper.put, where, batch))


class Mirror:
    """Its methods raise HostError if the head is lost."""

    def __init__(self, head: Channel, folder: Path) -> None:
        self._head = head
        self._folder = folder
        self._journal_read = 0

    def catch_up(self) -> bool:
        """Copies all that is new, and says whether the driver still runs."""
        # Told anew each time, since an interrupt may have lost the last answer.
        self._head.ask(Keeper.follow, pieces.sizes_in(self._folder))
        while True:
            is_running, batch = answer_to(self._head.ask(Keeper.poll))
            try:
                for piece in batch:
                    pieces.write(self._folder, pieces.Piece(*piece))
            except OSError as error:
                raise record.cannot_write(self._folder, error) from None
            if sum(pieces.Piece(*piece).size for piece in batch) < pieces.BATCH_BYTES:
                return bool(is_running)

    def follow(self) -> Iterator[dict[str, Any]]:
        """Yields each entry of the driver's journal once, until the driver has ended and all its files are here."""
        while True:
            is_running = self.catch_up()
            yield from self._new_entries()
            if not is_running:
                return
            time.sleep(_POLL_SECONDS)

    def _new_entries(self) -> Iterator[dict[str, Any]]:
        if not (self._folder / JOURNAL).exists():
            return
        with (self._folder / JOURNAL).open("rb") as journal:
            journal.seek(self._journal_read)
            for line in journal:
                if line.endswith(b"\n"):
                    self._journal_read += len(line)
                    yield json.loads(line)
