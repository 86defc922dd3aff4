"""Hosts that are all called `ubuntu`. A machine is written as its address and its marks."""

import pytest

from orchestrator.executor.naming import Naming
from orchestrator.model.provenance import KnownMachine, first_named


def fleet(*machines, numbers=None):
    return [
        KnownMachine(name=f"ubuntu-{number}", host="ubuntu", address=address, machine_ids=marks)
        for number, (address, *marks) in zip(numbers or range(1, 9), map(str.split, machines), strict=False)
    ]


def names(known, *machines):
    nodes = [
        {"NodeID": str(n), "NodeManagerHostname": "ubuntu", "NodeManagerAddress": machine.split()[0]}
        for n, machine in enumerate(machines)
    ]
    naming = Naming(nodes, (), known)
    marks = {node["NodeID"]: machines[int(node["NodeID"])].split()[1:] for node in naming.in_doubt()}
    by_id = {node["NodeID"]: name for name, node in naming.named(marks).items()}
    return [by_id[node["NodeID"]].removeprefix("ubuntu") for node in nodes]


MARKED = fleet("a u:1 m:1", "b u:2 m:2", "c u:3 m:3")
CASES = {
    "a first run": ([], ["b", "a", "c"], ["-2", "-1", "-3"]),
    "a first run on one": ([], ["b"], [""]),
    "by address, in an older record": (fleet("a", "b", "c"), ["a u:1", "c u:3"], ["-1", "-3"]),
    "only one is left": (MARKED, ["c u:3"], ["-3"]),
    "addresses have changed": (MARKED, ["b u:3", "z u:1"], ["-3", "-1"]),
    "a stranger has the address": (MARKED, ["b u:9"], ["-4"]),
    "other marks can be read now": (MARKED, ["b g:7"], ["-2"]),
    "a NIC has moved": (MARKED, ["c u:3 m:3 m:2"], ["-3"]),
    "clones": (fleet("a u:0", "b u:0", "c u:0"), ["c u:0"], ["-3"]),
    "Ray nodes of one machine": (fleet("a u:1", "a u:1"), ["a u:1", "a u:1"], ["-1", "-2"]),
    "one of those was tested": (fleet("a u:1", numbers=[2]), ["a u:1", "a u:1", "a u:1"], ["-1", "-2", "-3"]),
    "one of those is gone": (fleet("a u:1", "a u:1"), ["a u:1"], ["-3"]),
    "it was alone": ([KnownMachine(name="ubuntu", host="ubuntu", address="b")], ["a", "b"], ["-1", ""]),
    "another host has a number": ([KnownMachine(name="ubuntu-1", host="ubuntu-1", address="a")], ["b"], [""]),
}


@pytest.mark.parametrize(("known", "machines", "expected"), CASES.values(), ids=CASES)
def test_no_machine_gets_anothers_name(known, machines, expected):
    assert names(first_named([known]), *machines) == expected


def test_of_several_runs_the_first_to_name_a_machine_counts():
    renumbered = fleet("a u:1", "c u:3", "d u:4", "e u:5")
    assert names(first_named([MARKED, renumbered]), "b u:2", "c u:3", "d u:4", "e u:5") == ["-2", "-3", "-5", "-4"]
