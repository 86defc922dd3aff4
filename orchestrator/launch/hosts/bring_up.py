"""Brings a Ray up on hosts: logs in, checks their software, starts a head on one, and has the others join it."""

import os
import resource
import secrets
import socket
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent import futures
from typing import Any, NamedTuple

from orchestrator.launch.hosts import addresses, overview, slurm, software
from orchestrator.launch.hosts.channel import Channel, HostError, stop_all
from orchestrator.launch.hosts.install import install
from orchestrator.launch.hosts.logins import Logins, Setback, last_words
from orchestrator.launch.hosts.ssh import Ssh
from orchestrator.launch.hosts.transport import Transport
from orchestrator.launch.on_host.keeper import Keeper
from orchestrator.model.way_in import WayIn
from orchestrator.util import hosts, text
from orchestrator.util.errors import CannotRun, bad_input

_MOST_HEADS_TRIED = 3
_START_SECONDS = 300
_STRAGGLER_SECONDS = 30
_FILES_FOR_A_HOST = 4


class Head(NamedTuple):
    """The host that runs Ray's head, and the driver."""

    channel: Channel
    address: str
    """Ray's host:port."""


class _Route(NamedTuple):
    """How the other hosts reach a head."""

    lifeline: tuple[str, int, str]
    """The head's address, and its keeper's port and greeting."""
    own_addresses: dict[str, str]
    setbacks: dict[str, Setback]


def transport_of(way_in: WayIn) -> Transport:
    return Ssh(way_in) if way_in.kind == "ssh" else slurm.Srun(way_in)


class RayOnHosts:
    """Call `log_in` and then `start`. A host with a setback is left out, and the others go on."""

    def __init__(self, way_in: WayIn, say: Callable[[str], None], show: Callable[[str], None]) -> None:
        """`say` gets steps of progress, and `show` the lines of tables and logs."""
        self._transport = transport_of(way_in)
        self._logins = Logins(self._transport)
        self._say, self._show = say, show
        self._token = secrets.token_hex(32)
        self._labels: Mapping[str, Mapping[str, str]] = {}
        self._is_left_running = False
        self._shown: dict[str, Setback] = {}
        self.setbacks = self._logins.setbacks
        self.silent: set[str] = set()
        """The hosts that have stopped answering, and are not waited for at the end."""

    @property
    def ready(self) -> list[str]:
        return [name for name in self._logins.channels if name not in self.setbacks]

    def log_in(self, names: Sequence[str], may_install: bool) -> None:
        """Raises InputError if that leaves no host to test, or only this machine of several."""
        _allow_open_files(_FILES_FOR_A_HOST * len(names))
        self._logins.open(names)
        self._set_aside_second_names()
        standard = software.standard_of([self._logins.inventories[name] for name in self.ready])
        self._check_software(standard)
        if may_install and (lacking := [name for name, why in self.setbacks.items() if why.install_mends_it]):
            self._install(lacking, standard)
        for name in self.setbacks:
            self._logins.channels[name].stop()
        self._show_setbacks()

    def _show_setbacks(self) -> None:
        """Prints the table if it has changed. Raises InputError if too few hosts are left."""
        if self.setbacks != self._shown:
            self._shown = dict(self.setbacks)
            for line in overview.lines(self._logins.inventories, self.setbacks):
                self._show(line)
            self._refuse_too_few()

    def _set_aside_second_names(self) -> None:
        """Else one machine would pass under the name of another, which nobody has measured."""
        inventories, names_of = self._logins.inventories, defaultdict(list)
        for name in self.ready:
            names_of[inventories[name].machine].append(name)
        for names in names_of.values():
            own = inventories[names[0]].hostname.partition(".")[0]
            first, *others = sorted(names, key=lambda name: name.partition(".")[0] != own)
            remedy = "Check where its name leads, and name each host once."
            self.setbacks |= dict.fromkeys(others, Setback(f"is the same machine as {first}", remedy))

    def _check_software(self, standard: software.Standard) -> None:
        for name in self.ready:
            if setback := software.setback_of(self._logins.inventories[name], standard):
                self.setbacks[name] = setback

    def _install(self, names: Sequence[str], standard: software.Standard) -> None:
        self._say(f"installing what {hosts.fold(names)} lack{'s' * (len(names) == 1)}, in ~/.cache/orchestrator there")
        stop_all([self._logins.channels[name] for name in names])
        failed = install(self._transport, {name: self._logins.inventories.get(name) for name in names}, standard)
        self._logins.open(name for name in names if name not in failed)
        self.setbacks |= failed
        self._set_aside_second_names()
        self._check_software(standard._replace(ray=standard.ray or self._installed_ray()))
        remedy = "--install did not last there: in a container, mount the home, or add the packages to the image."
        for name in names:
            if name in self.setbacks and self.setbacks[name].install_mends_it:
                self.setbacks[name] = Setback(self.setbacks[name].reason, remedy)

    def _installed_ray(self) -> str | None:
        return software.standard_of([self._logins.inventories[name] for name in self.ready]).ray

    def _refuse_too_few(self) -> None:
        names = list(self._logins.channels)
        if [self._logins.inventories[name].hostname for name in self.ready] in ([], [socket.gethostname()]):
            name = hosts.ordered(self.setbacks)[0]
            which = "only this machine" if self.ready else "no host"
            reason, remedy, _ = self.setbacks[name]
            raise bad_input(f"{which} of {hosts.fold(names)} can be used, so nothing is run. {name}: {reason}", remedy)

    def start(self, last_as_head: Sequence[str] = ()) -> Head:
        """Returns when every host has joined, or has a setback. The head is the first that can be one."""
        if self._transport.way_in.kind == "slurm":
            self._labels = slurm.topology_labels(self.ready, self._say)
        head, route = self._start_head(sorted(self.ready, key=set(last_as_head).__contains__))
        self._add_setbacks(route.setbacks)
        joining = {}
        for name, address in route.own_addresses.items():
            options = self._options(name, address, head.address)
            joining[name] = self._logins.channels[name].ask(
                Keeper.join, route.lifeline, self._token, os.getcwd(), options
            )
        self._add_setbacks({name: _did_not_start(log) for name, log in self._gather(joining)[1].items()})
        self._show_setbacks()
        return head

    def _start_head(self, names: Sequence[str]) -> tuple[Head, _Route]:
        routes = self._routes(names[:_MOST_HEADS_TRIED])
        for name, route in routes:
            channel, options = self._logins.channels[name], self._options(name, route.lifeline[0], None)
            started, logs = self._gather({name: channel.ask(Keeper.start_ray, self._token, os.getcwd(), options)})
            if started:
                return Head(channel, started[name]), route
            self._say(f"Ray's head did not start on {name}. Its log ends:")
            for line in logs[name].splitlines()[-20:]:
                self._show(f"    {line}")
            self._add_setbacks({name: _did_not_start(logs[name])})
        name, setback = list(self.setbacks.items())[-1]
        raise CannotRun(f"no host that was tried could be Ray's head. {name}: {setback}")

    def _routes(self, names: Sequence[str]) -> Iterator[tuple[str, _Route]]:
        """Each of these hosts as a head. One that most hosts cannot reach, as behind its own firewall, comes last."""
        put_off = []
        for name in names:
            if (route := self._route_to(name)) and len(route.own_addresses) >= len(route.setbacks):
                yield name, route
            elif route:
                put_off.append((len(route.own_addresses), name))
        for _, name in sorted(put_off, key=lambda tried: -tried[0]):
            if route := self._route_to(name):
                yield name, route

    def _route_to(self, head: str) -> _Route | None:
        channels, inventories = self._logins.channels, self._logins.inventories
        others = [name for name in self.ready if name != head]
        listening, errors = self._gather({head: channels[head].ask(Keeper.listen)})
        if errors:
            self._add_setbacks({head: _did_not_start(errors[head])})
            return None
        port, greeting = listening[head]
        candidates = addresses.candidates(inventories[head], [inventories[name] for name in others])
        asked = {name: channels[name].ask(Keeper.try_head, candidates, port, greeting) for name in others if candidates}
        answers, errors = self._gather(asked)
        best = max(candidates or ["127.0.0.1"], key=lambda one: sum(one in own for own, _ in answers.values()))
        own_addresses = {name: own[best] for name, (own, _) in answers.items() if best in own}
        errors |= {name: why[best] for name, (_, why) in answers.items() if best in why}
        remedy = "Let the hosts reach each other over IPv4, on all TCP ports."
        setbacks = {
            name: Setback(
                f"cannot reach {head}, Ray's head, at {best}: {last_words(errors.get(name, 'no route'))}", remedy
            )
            for name in others
            if name not in own_addresses
        }
        return _Route((best, port, greeting), own_addresses, setbacks)

    def _options(self, name: str, address: str, head: str | None) -> dict[str, Any]:
        return {"address": address, "head": head, "labels": {"node-name": name, **self._labels.get(name, {})}}

    def _gather(self, asked: Mapping[str, futures.Future[Any]]) -> tuple[dict[str, Any], dict[str, str]]:
        """By host, the results and the errors. Once half have succeeded, the rest are not waited for long."""
        began, patience = time.monotonic(), float(_START_SECONDS)
        while futures.wait(asked.values(), 0.1).not_done and (spent := time.monotonic() - began) < patience:
            if 2 * sum(answer.done() and not answer.exception() for answer in asked.values()) >= len(asked):
                patience = min(patience, _STRAGGLER_SECONDS + 3 * spent)
        results, errors = {}, {}
        for name, answer in asked.items():
            try:
                results[name] = answer.result(0)
            except HostError as error:
                errors[name] = str(error)
            except futures.TimeoutError:
                errors[name] = f"no answer in {text.duration(patience)}"
                self.silent.add(name)
        return results, errors

    def _add_setbacks(self, setbacks: Mapping[str, Setback]) -> None:
        self.setbacks |= setbacks
        for name in setbacks:
            self._logins.channels[name].stop()

    def leave_running(self) -> None:
        """Makes `close` hang up without stopping anything."""
        self._is_left_running = True

    def close(self, head: Head | None) -> None:
        """The head goes first, so that its driver does not see the other nodes die."""
        channels = list(self._logins.channels.values())
        if self._is_left_running:
            for channel in channels:
                channel.hang_up()
            return
        stop_all([head.channel] if head else [], self.silent)
        stop_all(channels, self.silent)


def _did_not_start(log: str) -> Setback:
    return Setback(f"Ray did not start: {last_words(log)}", "Check its /tmp, its memory, and its copy of Ray.")


def _allow_open_files(more: int) -> None:
    """The usual limit is enough for only 250 hosts, and for 60 on macOS."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft != resource.RLIM_INFINITY and soft < (needed := 200 + more):
        if hard != resource.RLIM_INFINITY and hard < needed:
            raise bad_input(f"this machine may open {hard:,} files, and needs {needed:,}", "Raise `ulimit -Hn`.")
        resource.setrlimit(resource.RLIMIT_NOFILE, (needed, hard))
