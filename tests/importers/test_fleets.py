"""Small imported fleets, from the file to the exit status and every report."""

import itertools

import pytest

from tests.support.commands import cli
from tests.support.imports import saved

RACKS = "racks: {a: 'n[1-4]', b: 'n[5-8]'}\n"


def pairs(size, speed):
    return [(f"n{a} n{b}", "", "net", speed(a, b)) for a, b in itertools.combinations(range(1, size + 1), 2)]


def spine(a, b):
    return 200 if (a > 4) == (b > 4) else 100


@pytest.mark.parametrize(
    ("rows", "cluster", "status", "expected"),
    [
        (pairs(7, lambda a, b: 80 if (a, b) != (3, 4) and {a, b} & {3, 4} else 200), None, 1, {"racks": ["n[3-4]"]}),
        (pairs(8, spine), RACKS, 3, {"findings": ["slow_level"]}),
        (pairs(8, spine), RACKS + "oversubscription: 2", 0, {}),
        (pairs(8, lambda a, b: 100 if b == 8 else spine(a, b)), RACKS + "oversubscription: 2", 1, {"fail": ["n8"]}),
        (pairs(4, lambda a, b: {(1, 4): 176, (2, 4): 160, (3, 4): 160}.get((a, b), 200)), None, 1, {"fail": ["n4"]}),
        (
            [(f"n{n}", gpu, "gemm", 600 if n == 3 else 450) for n in (1, 2, 3) for gpu in range(4)],
            None,
            3,
            {"inconclusive": ["n1", "n2"]},
        ),
        ([(f"n{n}", "", "gemm", 1.7e308) for n in (1, 2, 3, 4)], None, 0, {}),
    ],
    ids=["uplink", "spine", "declared spine", "NIC behind a spine", "one fast link", "slow majority", "largest float"],
)
def test_an_imported_fleet_gets_its_verdicts(tmp_path, rows, cluster, status, expected):
    lines = [f"{nodes},{device},{job},speed,{value},higher\n" for nodes, device, job, value in rows]
    table = saved(tmp_path, "nodes,device,job,metric,value,better\n" + "".join(lines), "fleet.csv")
    options = ["--cluster", saved(tmp_path, cluster, "cluster.yaml")] if cluster else []
    done = cli("import", table, "--peers", "15%", "--out", tmp_path / "run", *options)
    report = done.expect(status).report
    found = {v: [node["name"] for node in report["nodes"] if node["verdict"] == v] for v in ("fail", "inconclusive")}
    found |= {"racks": [rack["rack"] for rack in report["racks"]], "links": report["links"]}
    found |= {"findings": [finding["kind"] for finding in report["findings"]]}
    assert {key: value for key, value in found.items() if value} == expected
