from benchmarks.simulator import job
from tests.support.fleets import FLOOR, N1, fleet, judged


def test_a_job_that_the_cluster_is_too_small_for():
    assert judged(fleet(1), job(scope="pair"), job("gemm2", accept=FLOOR)).nodes[N1].jobs == {
        "gemm": "not_applicable",
        "gemm2": "pass",
    }
    assert judged(fleet(1), job(scope="pair")).report.verdict == "inconclusive"
