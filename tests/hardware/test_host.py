import os

from orchestrator.hardware import host


def test_numa_binding_stays_within_the_cpus_allowed(tmp_path):
    allowed = os.sched_getaffinity(0)
    (tmp_path / "gpu").mkdir()
    (tmp_path / "gpu" / "numa_node").write_text("1\n")
    for cpus, expected in ((f"{min(allowed)},9000-9003\n", (1, {min(allowed)})), ("9000-9003\n", (None, allowed))):
        (tmp_path / "gpu" / "local_cpulist").write_text(cpus)
        assert host.numa_of("gpu", tmp_path) == expected
