import pytest

from orchestrator.config.load import load_cluster
from orchestrator.util import hosts
from orchestrator.util.errors import InputError


def many(line):
    return "".join(line.format(n) + "\n" for n in range(1000))


def refusal(folder, cluster, slurm=""):
    (folder / "c.yaml").write_text(cluster)
    (folder / "t.conf").write_text(slurm)
    with pytest.raises(InputError) as raised:
        load_cluster(folder / "c.yaml")
    (problem,) = raised.value.problems
    return str(problem).removeprefix(f"{folder}/")


@pytest.mark.parametrize(
    ("cluster", "slurm", "place"),
    [
        ("racks:\n" + many("  r{}: g[1-99999]"), "", "c.yaml:3"),
        ("rack:\n" + many("  r{}: g[1-99999]"), "", "c.yaml:3"),
        ("batches:\n" + many("  b{0}: ['g{0}-[1-99999]']"), "", "c.yaml:3"),
        ("nodes:\n" + many("  - g{}-[1-99999]"), "", "c.yaml:3"),
        ("x-all: &all g[1-99999]\nracks:\n" + many("  r{}: *all"), "", "c.yaml:4"),
        ("topology:\n  switches:\n" + many("    s{}: {{nodes: 'g[1-99999]'}}"), "", "c.yaml:4"),
        ("topology:\n  switches:\n" + many("    s{}: {{switches: 'g[1-99999]'}}"), "", "c.yaml:13"),
        ("topology: {slurm: t.conf}", many("SwitchName=s{} Nodes=g[1-99999]"), "t.conf:2"),
        ("topology: {slurm: t.conf}", many("BlockName=b{} Nodes=g[1-99999]"), "t.conf:2"),
        ("topology: {slurm: t.conf}", many("SwitchName=s{} Switches=g[1-99999]"), "t.conf:11"),
    ],
    ids=range(10),
)
def test_too_many_names_are_refused_before_any_is_made(tmp_path, monkeypatch, cluster, slurm, place):
    monkeypatch.delattr(hosts, "expand")
    said = refusal(tmp_path, cluster, slurm)
    assert said.startswith(f"{place}: the file names more than") and "Check the ranges" in said


def test_a_range_of_endless_names_is_refused(tmp_path):
    assert "over 253 characters" in refusal(tmp_path, f"nodes: {'g' * 10000}[1-99999]")


def test_a_host_counts_once_however_many_lists_name_it(tmp_path, monkeypatch):
    monkeypatch.setattr(hosts, "MAX_HOSTS", 100)
    racks = "racks: {a: 'g[1-50]', b: 'g[51-100]'}\n"
    assert refusal(tmp_path, racks + "batches: {a: h1}").startswith("c.yaml:2: the file names more than 100 hosts")
    (tmp_path / "c.yaml").write_text(racks + "nodes: g[1-100]\nbatches: {a: 'g[1-100]'}")
    assert len(load_cluster(tmp_path / "c.yaml").nodes) == 100
