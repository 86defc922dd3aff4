import pytest

from benchmarks.simulator import job
from orchestrator.evidence.run import Evidence
from orchestrator.model.health import GpuLoad, Health
from tests.support.fleets import FLOOR, N1, node_after, summary
from tests.support.scenarios import each, findings_of, sick


def throttled(reason, count, samples=100):
    return summary(node_after(Health(), Health(), GpuLoad(samples=samples, throttled={reason: count})))


@pytest.mark.parametrize("reason", ["hardware slowdown", "hardware thermal slowdown", "power brake"])
def test_hardware_throttling_fails_from_two_samples(reason):
    assert throttled(reason, 1) == []
    assert throttled(reason, 2) == [("fail", "throttle", 1)]


def test_a_plain_hardware_slowdown_must_last_a_hundredth_of_the_job():
    assert throttled("hardware slowdown", 10, 1000) == [("fail", "throttle", 1)]
    assert throttled("hardware slowdown", 9, 1000) == [("warning", "throttle", 1)]


def with_loads(loads, slow=None):
    record = []
    sick(1, {slow: "slow"} if slow else {}).run([job(accept=FLOOR)], record.append)
    load = {N1: {f"GPU-{N1}-{n}": GpuLoad(samples=9, throttled={reason: 9}) for n, reason in loads.items()}}
    record = [one.model_copy(update={"load": load}) if one.event == "trial_finished" else one for one in record]
    return findings_of(Evidence.replay(record), 1)


def test_each_gpu_fails_by_itself_and_one_warning_speaks_for_the_node():
    assert [finding.device for finding in with_loads(each((0, 1), "power brake"))] == [0, 1]
    assert len(with_loads(each((0, 1), "software thermal slowdown"))) == 1


@pytest.mark.parametrize("reason", ["software power cap", "the power cap"])
def test_a_gpu_at_its_power_cap_gets_no_warning(reason):
    assert throttled(reason, 100) == []


def test_a_slow_gpu_is_not_explained_by_its_neighbours_throttling():
    assert "power cap" not in with_loads({0: "software power cap"}, slow="1:1")[0].message
