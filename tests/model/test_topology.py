from orchestrator.model.cluster import Cluster
from orchestrator.model.fleet import NodeInfo
from orchestrator.model.topology import Topology, topology_of
from orchestrator.util import hosts


def listed(tested, **cluster):
    return topology_of(Cluster(**cluster), {name: NodeInfo(name=name) for name in hosts.expand(tested)})


def switched(tested, **spines):
    switches = {f"leaf{n}": {"nodes": f"n{n}"} for n in range(1, 5)}
    return listed(tested, topology={"switches": switches | {name: {"switches": on} for name, on in spines.items()}})


def labelled(keys, paths, **cluster):
    nodes = {name: NodeInfo(name=name, labels=dict(zip(keys, path, strict=False))) for name, path in paths.items()}
    return topology_of(Cluster(**cluster), nodes)


def test_a_switch_has_every_node_below_it_in_natural_order():
    topology = Topology({"n10": ("a", "top"), "n2": ("a", "top"), "n3": ("b",), "n4": ()})
    assert topology.members == {"a": ("n2", "n10"), "b": ("n3",), "top": ("n2", "n10")}
    assert (topology.rack("n2"), topology.rack("n4"), topology.above("stranger")) == ("a", None, ())


def test_nothing_declared_is_false():
    assert not listed("n[1-2]")
    assert listed("n[1-2]", racks={"a": "n1"})


def test_racks_are_one_level_and_hold_only_the_tested_nodes():
    topology = listed("n[1-3]", racks={"a": "n[1-2,8]", "b": "n9"})
    assert topology.members == {"a": ("n1", "n2")}
    assert (topology.above("n1"), topology.above("n3")) == (("a",), ())


def test_a_tree_may_be_uneven_and_have_several_roots():
    topology = switched("n[1-4]", spine="leaf[1-2]", core="spine,leaf3")
    assert [topology.above(f"n{n}") for n in (1, 3, 4)] == [("leaf1", "spine", "core"), ("leaf3", "core"), ("leaf4",)]


def test_the_parallel_switches_of_a_fat_tree_count_as_one():
    pods = {"s1": "leaf[1-2]", "s2": "leaf[1-2]", "s3": "leaf[3-4]", "s4": "leaf[3-4]"}
    topology = switched("n[1-4]", **pods, core1="s1,s3", core2="s2,s4")
    assert topology.above("n1") == ("leaf1", "s[1-2]", "core[1-2]")
    assert topology.above("n4") == ("leaf4", "s[3-4]", "core[1-2]")


def test_spines_that_overlap_in_part_still_give_a_tree():
    topology = switched("n[1-4]", s1="leaf[1-2]", s2="leaf[3-4]", s3="leaf[2-3]", core="s1,leaf1")
    assert {topology.above(f"n{n}")[1:] for n in range(1, 5)} == {("s[1-3]", "core")}


def test_a_labels_value_is_qualified_only_where_it_names_several_switches():
    paths = {"n1": ("1", "a"), "n2": ("1", "b"), "n3": ("2", "b"), "n4": ("c", "c"), "n5": ("3",)}
    topology = labelled(["leaf", "pod"], paths, topology={"labels": ["leaf", "pod"]})
    assert [topology.above(name) for name in paths] == [("a/1", "a"), ("b/1", "b"), ("2", "b"), ("c/c", "c"), ()]


def test_a_launchers_labels_count_only_where_the_file_is_silent():
    keys, paths = ["topology-0", "topology-1"], {"n1": ("a", "top"), "n2": ("b",)}
    assert labelled(keys, paths).members == {"a": ("n1",), "b": ("n2",), "top": ("n1",)}
    assert labelled(keys, paths, racks={"mine": "n1"}).members == {"mine": ("n1",)}
