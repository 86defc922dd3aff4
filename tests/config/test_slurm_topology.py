import pytest

from orchestrator.config.slurm_topology import parse_switches, read_switches
from orchestrator.model.topology import Topology, switched_paths
from orchestrator.util.errors import InputError
from tests.support.commands import shared_data

TREE = """\
# Hall A
SwitchName=top Switches=leaf[1-2]
SwitchName=leaf1 Nodes=n[01-02]
SwitchName=leaf2 Nodes=n03,n04 LinkSpeed=400
"""
PATHS = {"n01": ("leaf1", "top"), "n02": ("leaf1", "top"), "n03": ("leaf2", "top"), "n04": ("leaf2", "top")}
SHOWN_TREE = """\
SwitchName=leaf1 Level=0 LinkSpeed=1 Nodes=n[01-02]
SwitchName=leaf2 Level=0 LinkSpeed=1 Nodes=n[03-04]
SwitchName=top Level=1 LinkSpeed=1 Nodes=n[01-04] Switches=leaf[1-2]
"""
SHOWN_BLOCKS = """\
BlockName=b1 BlockIndex=0 Nodes=n1 BlockSize=1
BlockName=b2 BlockIndex=1 Nodes=n2 BlockSize=1
AggregatedBlock=b[1-2] BlockIndex=2 Nodes=n[1-2] BlockSize=2
"""


@pytest.mark.parametrize(
    "saved",
    [
        TREE.encode(),
        TREE.replace("\n", "\r\n").encode("utf-16"),
        TREE.replace("SwitchName", "switchname").replace(" Nodes=", "\tNODES = ").encode(),
        TREE.replace("n03,n04", '"n03,n04,n03"').replace("[01-02]", "[01-02]  # The old half").encode(),
        TREE.replace("n03,", "n03,\\\n").rstrip().encode(),
        (TREE.replace("leaf[1-2]", "leaf[1-3]") + "SwitchName=leaf3 Nodes=\n").encode(),
        SHOWN_TREE.encode(),
    ],
)
def test_a_tree_however_it_is_written(tmp_path, saved):
    (tmp_path / "topology.conf").write_bytes(saved)
    assert switched_paths(read_switches(tmp_path / "topology.conf")) == PATHS


@pytest.mark.parametrize("text", ["BlockName=b1 Nodes=n1\nBlockName=b2 Nodes=n2\nBlockSizes=1,2", SHOWN_BLOCKS])
def test_each_block_is_a_rack_with_nothing_above_it(text):
    assert switched_paths(parse_switches(text, "file")) == {"n1": ("b1",), "n2": ("b2",)}


@pytest.mark.parametrize(("name", "levels", "switches"), [("tree.conf", 3, 19), ("block.conf", 1, 12)])
def test_a_generated_file_of_96_nodes(name, levels, switches):
    paths = switched_paths(read_switches(shared_data("slurm-topology") / name))
    assert (len(paths), {len(path) for path in paths.values()}) == (96, {levels})
    assert len(Topology(paths).members) == switches


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("SwitchName=leaf3 Nodes=n[04-05]", "n04 is under both leaf2 and leaf3. Keep each node under one"),
        ("SwitchName=loop Switches=top,loop", "the switches form a loop, loop > loop"),
        ("SwitchName=core Switches=tpo", "core has the unknown switch tpo below it. Did you mean 'top'?"),
        ("SwitchName=leaf1 Nodes=n09", "leaf1 is already on line 3"),
        ("SwitchName=both Nodes=n09 Switches=top", "both has both Nodes and Switches"),
        ("SwitchName=leaf3 Node=n09", "unknown key 'node'. Did you mean 'nodes'?"),
        ("SwitchName=leaf3 Nodes=n09 Nodes=n10", "Nodes is given twice"),
        ("SwitchName=leaf3 Nodes=n09, n10", "'n10' is not Key=value. Put no space in a list of names"),
        ("SwitchName=leaf3 Nodes=n[09", "unmatched bracket"),
        ("SwitchName=leaf3 Nodes=n\0", "is not Key=value"),
        ("SwitchName=leaf[3-4] Nodes=n09", "'leaf[3-4]' is not the name of one switch"),
        ("BlockName=b1 Nodes=n09", "both switches and blocks"),
        ("NodeName=n09 CPUs=4", "a line cannot start with 'nodename'"),
        ("Include more.conf", "Name a file with the output of `scontrol show topology`"),
    ],
)
def test_a_bad_line_is_named_with_its_remedy(line, words):
    with pytest.raises(InputError) as caught:
        parse_switches(TREE + line, "topology.conf")
    (problem,) = map(str, caught.value.problems)
    assert problem.startswith("topology.conf:5: ")
    assert words in problem


def test_a_file_without_nodes_is_refused():
    with pytest.raises(InputError, match="no switch or block has a node"):
        parse_switches("# To come\nSwitchName=leaf1", "topology.conf")


def test_slurms_yaml_form_gets_one_message():
    with pytest.raises(InputError, match=r"topology\.yaml, and only topology\.conf is read.*scontrol") as caught:
        parse_switches("---\n- topology: hall\n  tree:\n    switches:\n      - switch: leaf1\n", "file")
    assert len(caught.value.problems) == 1
