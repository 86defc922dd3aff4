"""Logs in to many hosts at once, and takes each one's inventory."""

import statistics
import time
from collections import deque
from collections.abc import Iterable
from concurrent import futures
from typing import Any, NamedTuple

from orchestrator.launch.hosts.channel import Channel, HostError
from orchestrator.launch.hosts.transport import Transport
from orchestrator.launch.on_host.inventory import Interface, Inventory
from orchestrator.launch.on_host.keeper import Keeper
from orchestrator.util import text
from orchestrator.util.errors import CannotRun

# How many log in at once: at first, and in each further try of those that a jump host has turned away.
_AT_ONCE = (64, 8, 4)


class Setback(NamedTuple):
    """Why a host cannot take part."""

    reason: str
    remedy: str
    """One sentence."""
    install_mends_it: bool = False

    def __str__(self) -> str:
        return f"{self.reason.rstrip('.')}. {self.remedy}"


def last_words(said: str, count: int = 2) -> str:
    """The end of a program's output on one line. What comes earlier is often a banner."""
    lines = [line.strip() for line in said.splitlines() if line.strip() and "Permanently added" not in line]
    return " ".join(lines[-count:])[-600:]


class Logins:
    """The channel to each host, with its inventory or its setback."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._seconds: list[float] = []
        self.channels: dict[str, Channel] = {}
        self.inventories: dict[str, Inventory] = {}
        self.setbacks: dict[str, Setback] = {}

    def open(self, names: Iterable[str]) -> None:
        """Logs in to these hosts, anew if it has before."""
        waiting = list(names)
        for at_once in _AT_ONCE:
            self._open(deque(waiting), at_once)
            unreached = (self.channels[name] for name in waiting if not self.channels[name].is_reached)
            waiting = [channel.host for channel in unreached if self._transport.is_throttled(channel.said)]

    def _open(self, waiting: deque[str], at_once: int) -> None:
        trying: dict[futures.Future[Any], tuple[Channel, float]] = {}
        total = len(waiting)
        while waiting or trying:
            while waiting and len(trying) < at_once:
                name = waiting.popleft()
                self.inventories.pop(name, None)
                self.setbacks.pop(name, None)
                channel = self.channels[name] = self._connect(name)
                trying[channel.ask(Keeper.describe)] = channel, time.monotonic()
            futures.wait(trying, 0.2, futures.FIRST_COMPLETED)
            patience = self._patience(are_most_settled=2 * (len(waiting) + len(trying)) <= total)
            for answer, (channel, began) in list(trying.items()):
                if (seconds := time.monotonic() - began) > patience or answer.done():
                    del trying[answer]
                    self._settle(channel, answer, seconds)

    def _connect(self, name: str) -> Channel:
        try:
            return Channel(self._transport, name)
        except (OSError, RuntimeError) as error:
            raise CannotRun(
                f"this machine cannot start {self._transport.name} for another host, after {len(self.channels):,}: "
                f"{error}. Raise its limit on processes (`ulimit -u`), or type the command on another."
            ) from None

    def _patience(self, are_most_settled: bool) -> float:
        """One quick host says little of the others: Slurm's first has had its Prolog, and may have the image."""
        if not (self._seconds and are_most_settled):
            return self._transport.first_answer_seconds
        return self._transport.straggler_seconds + 3 * statistics.median(self._seconds)

    def _settle(self, channel: Channel, answer: futures.Future[Any], seconds: float) -> None:
        if not answer.done():
            words = last_words(f"{channel.said}\nno answer in {text.duration(seconds)}")
            is_hung = channel.is_reached
            remedy = "Check its load and its file systems." if is_hung else self._transport.remedy(words)
            self.setbacks[channel.host] = Setback(self._in_its_words(words), remedy)
            channel.hang_up()
            return
        try:
            found = Inventory(*answer.result())
        except HostError as error:
            self.setbacks[channel.host] = self._setback(channel, str(error))
            return
        self.inventories[channel.host] = found._replace(interfaces=[Interface(*one) for one in found.interfaces])
        self._seconds.append(seconds)

    def _setback(self, channel: Channel, said: str) -> Setback:
        if not channel.is_reached:
            return Setback(self._in_its_words(last_words(said)), self._transport.remedy(said))
        own = "\n".join(line for line in said.splitlines() if not line.startswith(f"{self._transport.name}: "))
        reason = f"{self._transport.way_in.python} cannot be used: {last_words(own or said, 1)}"
        if "Traceback" in said:
            return Setback(reason, "Check that Python, and that /tmp has room.")
        return Setback(reason, "Name another with --python, or add --install.", install_mends_it=True)

    def _in_its_words(self, words: str) -> str:
        return words if words.startswith(f"{self._transport.name}: ") else f"{self._transport.name}: {words}"
