from typing import get_args

import pytest

from benchmarks.simulator import job
from orchestrator.evidence.run import Evidence
from orchestrator.model.scope import LAYOUTS, Scope
from orchestrator.report.view import View
from tests.support.fleets import FLOOR, N1, SCOPES, fleet, judged, not_passed
from tests.support.scenarios import blamed, each, findings_of, run


def test_a_job_that_the_cluster_is_too_small_for():
    assert judged(fleet(1), job(scope="pair"), job("gemm2", accept=FLOOR)).nodes[N1].jobs == {
        "gemm": "not_applicable",
        "gemm2": "pass",
    }
    assert judged(fleet(1), job(scope="pair")).report.verdict == "inconclusive"


def test_a_run_that_was_cut_short_is_inconclusive_even_if_every_node_passed():
    record = []
    fleet(3).run([job()], record.append)
    view = View(Evidence.replay(record[:-1]))
    assert (not_passed(view), view.report.verdict) == ({}, "inconclusive")


def test_a_failed_rack_fails_the_run():
    view = View(run(12, {"r1": "slow"}, "pair", rack_size=4))
    assert (not_passed(view), view.report.verdict) == ({}, "fail")


def test_each_way_not_to_be_measured_has_its_reason():
    machines, record = fleet(5), []
    machines.run(machines.plan([job()], nodes=machines.names), record.append, machines.nodes()[:4])
    found = record[1].model_copy(update={"unusable": {N1: "in use. Free it."}})
    evidence = Evidence.replay([record[0], found])
    assert blamed(evidence) == each(4, "inconclusive not_run") | {1: "inconclusive unusable", 5: "inconclusive absent"}
    assert (findings_of(evidence, 1)[0].message, findings_of(evidence, 1)[0].remedy) == ("in use", "Free it.")
    assert "resume" in findings_of(evidence, 2)[0].remedy


def test_every_scope_has_a_layout_and_one_without_is_an_error():
    assert set(LAYOUTS) == set(get_args(Scope)) == set(SCOPES)
    with pytest.raises(KeyError, match="rack"):
        fleet().run([job().model_copy(update={"scope": "rack"})])
