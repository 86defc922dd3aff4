"""A site's network, of which only some nodes are tested."""

import itertools

import pytest

from orchestrator.config.load import load_cluster
from orchestrator.model.cluster import Cluster
from orchestrator.model.fleet import NodeInfo
from orchestrator.model.topology import listed_paths, topology_of
from orchestrator.util.errors import InputError
from tests.support.commands import cli
from tests.support.imports import csv_of, from_texts, saved, standing

SITE = """\
SwitchName=leaf1 Nodes=n[1-2]
SwitchName=leaf2 Nodes=n[3-4]
SwitchName=leaf3 Nodes=n[5-6]
SwitchName=top Switches=leaf[1-3],more
"""
TESTED = ["n1", "n2", "n3", "n4"]


def slurm(folder, text):
    saved(folder, text, "topology.conf")
    return saved(folder, "topology: {slurm: topology.conf}", "c.yaml")


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ("SwitchName=more Nodes=n[6-7]", "n6 is under both leaf3 and more"),
        ("SwitchName=more Nodes=n7\nSwitchName=more Nodes=n8", "more is already on line 5"),
        ("SwitchName=more Nodes=n7 Switches=leaf3", "more has both Nodes and Switches"),
        ("SwitchName=more Switches=more,leaf4\nSwitchName=leaf4 Nodes=n7", "the switches form a loop"),
        ("SwitchName=mroe Nodes=n7", "top has the unknown switch more"),
        ("SwitchName=more\nSwitchName=l[4-5] Nodes=n7", "is not the name of one switch"),
    ],
)
def test_a_flaw_matters_only_where_it_touches_a_tested_node(tmp_path, lines, words):
    file = slurm(tmp_path, SITE + lines)
    for cluster in (load_cluster(file, TESTED), load_cluster(file, seen=TESTED), load_cluster(file, tested=())):
        paths = listed_paths(Cluster.model_validate_json(cluster.model_dump_json()))
        assert [paths[node] for node in TESTED] == [("leaf1", "top")] * 2 + [("leaf2", "top")] * 2
    with pytest.raises(InputError, match=words):
        load_cluster(file, [*TESTED, "n6", "n7"])
    with pytest.raises(InputError, match=f"{words}.*say which are tested"):
        load_cluster(file)


@pytest.mark.parametrize(
    "network",
    [
        "racks: {a: 'n[1-5]', b: 'n[5-6]'}",
        "batches: {a: 'n[1-5]', b: n5}",
        "topology: {switches: {a: {nodes: 'n[1-5]'}, b: {nodes: n5}}}",
    ],
)
def test_so_does_one_in_the_cluster_file(tmp_path, network):
    assert load_cluster(saved(tmp_path, f"nodes: n[1-4]\n{network}")).nodes == TESTED
    file = saved(tmp_path, f"nodes: n[1-6]\n{network}")
    assert "n5" not in listed_paths(load_cluster(file, excluded=["n5", "n6"]))
    with pytest.raises(InputError, match=r"n5 is (in two|under both)"):
        load_cluster(file)


def test_an_import_is_refused_only_for_its_own_nodes(tmp_path):
    file = slurm(tmp_path, SITE + "SwitchName=more Nodes=n6")
    for last, status in (("n4", 0), ("n6", 2)):
        table = saved(tmp_path, csv_of([(node, 700) for node in ("n1", "n2", last)]))
        done = cli("import", table, "--cluster", file, "--out", tmp_path / last).expect(status)
    assert "n6 is under both" in done.err


def test_endless_levels_are_refused(tmp_path):
    chain = "".join(f"SwitchName=s{n + 1} Switches=s{n}\n" for n in range(3000))
    with pytest.raises(InputError, match="s32 is more than 32 levels above"):
        load_cluster(slurm(tmp_path, "SwitchName=s0 Nodes=n1\n" + chain), ["n1"])


def pairs_with_a_catch_all(folder, speed):
    """Two racks of four, and four nodes without a place. Pairs reach 400 inside a rack, and 200 elsewhere."""
    switches = {"a": {"nodes": "n[0-3]"}, "b": {"nodes": "n[4-7]"}, "spine": {"switches": "a,b"}}
    switches |= {"unknown": {"nodes": "n[8-11]"}, "root": {"switches": "spine,unknown"}}
    usual = {(a, b): 400 if a // 4 == b // 4 < 2 else 200 for a, b in itertools.combinations(range(12), 2)}
    table = csv_of([(f"n{a} n{b}", speed(a, b) or value) for (a, b), value in usual.items()])
    return from_texts(folder, table, topology={"switches": switches}, oversubscription=2)


def test_slurms_catch_all_is_no_rack(tmp_path):
    assert pairs_with_a_catch_all(tmp_path, lambda a, b: None).report.verdict == "pass"


def test_a_slow_node_without_a_place_still_fails(tmp_path):
    view = pairs_with_a_catch_all(tmp_path, lambda a, b: 9 in (a, b) and 100)
    assert (standing(view), view.report.racks, view.report.links) == ({"n9": "fail limit"}, [], [])


def test_no_spine_is_blamed_for_the_way_to_nodes_without_a_place(tmp_path):
    view = pairs_with_a_catch_all(tmp_path, lambda a, b: a < 8 <= b and 100)
    assert [rack.name for rack in view.report.racks] == ["n[8-11]"]


def test_nodes_of_a_catch_all_may_be_tested_and_have_no_place(tmp_path):
    cluster = load_cluster(slurm(tmp_path, SITE.replace("more", "unknown") + "SwitchName=unknown Nodes=n7"), ["n7"])
    labelled = {"n7": NodeInfo(name="n7", labels={"topology-0": "unknown", "topology-1": "root"})}
    assert not topology_of(cluster, labelled) and not topology_of(Cluster(), labelled)
