import pytest

from orchestrator.importers import names
from orchestrator.importers.measurement import ImportedValue
from orchestrator.model.cluster import Cluster
from orchestrator.report import terminal
from orchestrator.util.errors import InputError
from tests.support.commands import cli, write_yaml
from tests.support.imports import csv_of, from_texts, saved, standing


def fleet(form, job):
    return csv_of([(form.format(n), 700) for n in (1, 2, 3)], job)


@pytest.mark.parametrize(
    ("first", "second", "listed", "expected"),
    [
        ("gpu{}", "GPU{}", None, "gpu{}"),
        ("gpu{}", "gpu{}", "GPU[1-3]", "GPU{}"),
        ("gpu{}.hall.example.com", "gpu{}.hall.example.com", "gpu[1-3]", "gpu{}"),
        ("gpu{}.hall.example.com", "GPU{}", None, "GPU{}"),
        ("gpu{}", "gpu{}", "gpu[1-3].hall", "gpu{}.hall"),
        ("gpu{}.hall", "gpu{}.hall", None, "gpu{}.hall"),
        ("[a](b){}", "[a](b){}", None, "[a](b){}"),
        ("10.0.0.{}", "10.0.0.{}", None, "10.0.0.{}"),
        ("e\u0301{}", "\xe9{}", None, "e\u0301{}"),
        ("\ufb01le\xb2-{}", "\ufb01le\xb2-{}", None, "\ufb01le\xb2-{}"),
    ],
)
def test_one_node_has_one_name_as_somebody_wrote_it(tmp_path, first, second, listed, expected):
    view = from_texts(tmp_path, fleet(first, "one"), fleet(second, "two"), nodes=listed)
    assert view.named("pass") == list(view.nodes) == [expected.format(n) for n in (1, 2, 3)]


def test_jobs_match_across_files_too(tmp_path):
    assert list(from_texts(tmp_path, fleet("a{}", "GEMM"), fleet("b{}", "gemm")).jobs) == ["GEMM"]


def test_nodes_of_two_domains_stay_apart_and_their_short_name_is_refused(tmp_path):
    both = fleet("gpu{}.east", "one"), fleet("gpu{}.west", "one")
    assert len(from_texts(tmp_path, *both).named("pass")) == 6
    with pytest.raises(InputError, match=r"1.log:2: 'gpu1' may be gpu1.east or gpu1.west"):
        from_texts(tmp_path, *both, nodes="gpu[1-3]")


def test_full_names_are_placed_by_a_topology_of_short_ones(tmp_path):
    cluster = write_yaml(tmp_path / "c.yaml", topology={"switches": {"leaf": {"nodes": "gpu[1-3]"}}})
    table = saved(tmp_path, fleet("gpu{}.hall", "one"))
    done = cli("import", table, "--cluster", cluster, "--out", tmp_path / "run").expect(0)
    assert list(done.verdicts) == ["gpu1", "gpu2", "gpu3"]


def test_ranges_are_expanded(tmp_path):
    view = from_texts(tmp_path, csv_of([("gpu[01-02]", 40), ('"gpu[03,04]"', 40), ("gpu05 gpu[06]", 40)]))
    assert (view.jobs["gemm"].scope, view.named("pass")) == ("pair", [f"gpu0{n}" for n in range(1, 7)])


def test_devices_without_a_result_are_named_and_the_remedy_works(tmp_path):
    each = csv_of([(node, device, 700) for node in "abc" for device in range(4)])
    view = from_texts(tmp_path, each, csv_of([(node, 0, 200) for node in "abc"], "nccl"))
    (finding,) = view.nodes["a"].findings
    assert "no result for devices 1-3" in finding.message and "leave its `device` empty" in finding.remedy
    assert standing(from_texts(tmp_path, each, csv_of([(node, 200) for node in "abc"], "nccl"))) == {}


def nodes_of(files, hosts):
    values = [ImportedValue("job", (), None, file, 1) for file in files.split()]
    return " ".join(one.nodes[0] for one in names.matched(values, hosts.split(), Cluster()))


@pytest.mark.parametrize(
    ("files", "hosts", "expected"),
    [
        ("x/n1.json x/n2.hall.json", "", "n1 n2.hall"),
        ("r1.json r3.json", "n1", "n1 n1"),
        ("diag-n10.json diag-n1.json", "n1 n10 n11", "n10 n1"),
        ("n2/diag.json n1/diag.json", "n1 n2", "n2 n1"),
        ("a.json b.json", "n1 n2", "n1 n2"),
        ("n1.json n2.json", "n2.hall n1.hall", "n1.hall n2.hall"),
    ],
)
def test_a_file_that_names_no_host_gets_its_node(files, hosts, expected):
    assert nodes_of(files, hosts) == expected


@pytest.mark.parametrize(
    ("files", "hosts"),
    [
        ("n1/diag.json n2/diag.json", ""),
        ("d1.json d10.json d2.json", "n1 n2 n10"),
        ("a.json b.json", "n1 n2 n3"),
        ("n2.json other.json", "n1 n2"),
        ("n1.json n2.json", "n2"),
        ("n1.json n2.json", "n3"),
    ],
)
def test_a_files_node_is_never_guessed(files, hosts):
    with pytest.raises(InputError, match="it names no host"):
        nodes_of(files, hosts)


def test_names_with_several_numbers_fit_a_screen(tmp_path):
    nodes = " ".join(f"x{rack}c0s{slot}b{board}n0" for rack in range(8) for slot in (1, 7, 13, 19) for board in (0, 1))
    lines = terminal.render(from_texts(tmp_path, csv_of([(nodes, 30)]))).splitlines()
    assert len(lines) < 30 and any("x[0-7]c0s[1,7,13,19]b[0-1]n0" in line for line in lines)
