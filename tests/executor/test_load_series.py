"""A burn's series: from the GPUs' libraries, through its saves and a `resume`, to the observation."""

import itertools
import types

import pynvml
import pytest

from benchmarks.dozen_faults import SickFleet
from benchmarks.simulator import job
from orchestrator.config.load import load_plan
from orchestrator.evidence import record
from orchestrator.evidence.run import Evidence
from orchestrator.executor.agent import Agent
from orchestrator.executor.facts import PollCursor, RankUpdates
from orchestrator.executor.trial import TrialRun
from orchestrator.hardware.amdgpu import Amdgpu
from orchestrator.hardware.nvml import Nvml
from orchestrator.model import events
from orchestrator.model.health import GpuLoad
from orchestrator.model.load_series import MOST_POINTS, LoadSample
from tests.support import fake_amdsmi, fake_nvml
from tests.support.commands import wait_until
from tests.support.fleets import FLOOR, N1, fleet

DAY = 86400
UUID = f"GPU-{N1}-1"
BURN = job(accept=FLOOR, workload="burn", params={"duration": DAY}, timeout=DAY + 600)
STRETCH = events.Stretch(seconds=300, steps=1000, means=[0.3])


def test_one_bad_second_outlives_any_thinning(monkeypatch):
    state = fake_nvml.gpu()
    fake_nvml.install(monkeypatch, [state])
    brake = {"GetCurrentClocksEventReasons": pynvml.nvmlClocksEventReasonHwPowerBrakeSlowdown}
    bad = brake | {"GetTemperature": 90, "GetPowerUsage": 699_600, "GetClockInfo": 345}
    nvml, load, longest = Nvml(), GpuLoad(), 0
    for second in range(1, 1201):
        state |= fake_nvml.gpu(**bad if second == 100 else {})
        load = nvml.sample("GPU-0", load, second + 0.2)
        longest = max(longest, len(load.series))
    assert longest <= MOST_POINTS
    assert [point.seconds for point in load.series] == [*range(31, 1200, 32), 1200]
    assert load.series.pop(3) == LoadSample(127, 90, 700, 345, ("power brake",))
    assert {point[1:] for point in load.series} == {(41, 120, 1980, ())}


def test_amds_gpus_give_a_series_too_and_what_they_do_not_report_is_none(monkeypatch, tmp_path):
    gpus = [fake_amdsmi.gpu(pci="0000:10:00.0", activity=100, violations=["hbm_thrm"], temperature=None)]
    fake_amdsmi.write(tmp_path, gpus)
    fake_amdsmi.install(monkeypatch, gpus)
    library = Amdgpu(tmp_path)
    load = library.sample(library.gpus()[0].uuid, GpuLoad(), 7)
    assert load.series == [LoadSample(7, None, 140, 2100, ("the memory's temperature",))]


def trial_run(its_job, saved=(), emit=None):
    trial = events.Trial(id=1, job=its_job.name, nodes=(N1,))
    return TrialRun(trial, its_job, {}, saved, emit, filer=None)


def request_for(its_job, saved=()):
    return trial_run(its_job, saved)._request(types.SimpleNamespace(uuids=["GPU-0"]), {})


@pytest.mark.parametrize("workload", ["burn", "matmul"])
def test_the_agent_keeps_a_series_only_for_a_burn_and_goes_on_from_the_last_save(monkeypatch, workload):
    fake_nvml.install(monkeypatch, [fake_nvml.gpu()])
    clock = itertools.chain([50], itertools.repeat(53))
    monkeypatch.setattr("orchestrator.hardware.sampler.time", types.SimpleNamespace(monotonic=clock.__next__))
    save = events.TrialSaved(trial=1, stretches={0: STRETCH}, load={"GPU-0": GpuLoad(series=[LoadSample(300)])})
    agent = Agent("run", "holder")
    agent.adopt([None])
    agent.launch(request_for(job(workload=workload), [save]))
    wait_until(lambda: agent._sampler.so_far)
    load = GpuLoad.model_validate_json(agent.stop_sampling()["GPU-0"])
    assert load.max_temperature_c == 41
    assert load.series == ([LoadSample(303, 41, 120, 1980)] if workload == "burn" else [])


def sampled(load, second):
    """A reading whose temperature tells its time, so that a series shows what it has lost."""
    return load.with_sample(["software power cap"], 20 + second / 1000, 699, 1410, seconds=second)


def burn(evidence, until, is_over):
    """A driver's part of the burn, with a reading every 20 seconds. Returns its lines of the record."""
    written, node = [], types.SimpleNamespace(name=N1)
    saved = tuple(evidence.saved.get(evidence.timeline.running[1].trial.work, ()))
    run, load = trial_run(BURN, saved, written.append), GpuLoad()
    for second in range(request_for(BURN, saved).series_from + 20, until + 1, 20):
        load = sampled(load, second)
        if second % 300 == 0 or (is_over and second == until):
            saves = [dict.fromkeys((0, 1), STRETCH.model_dump_json())] * (second < DAY)
            run._apply(node, {}, RankUpdates({}, frozenset(), saves, {UUID: load.model_dump_json()}), PollCursor())
    if is_over:
        results = (events.RankResult(node=N1, device=n, status="ok", metrics={"speed": 700}) for n in (0, 1))
        written += [events.RankFinished(trial=1, result=result) for result in results]
        written.append(events.TrialFinished(trial=1, time=DAY, load=run.loads.by_node))
    lines = list(map(record.line_of, written))
    for line in lines:
        evidence.add(record.event_of(line))
    return lines


@pytest.mark.parametrize("pauses", [(), (1000,), (1000, 1100, 50_000)])
def test_a_day_long_burn_has_one_series_whatever_its_pauses_and_its_saves_stay_small(pauses):
    first = []
    fleet(1).run([BURN], first.append)
    evidence, saves = Evidence(first[0]), []
    for event in first[1:4]:
        evidence.add(event)
    for until in pauses:
        saves += burn(evidence, until, is_over=False)
        for event in first[1:4]:
            evidence.add(event)
    saves += burn(evidence, DAY, is_over=True)[:-3]
    whole = GpuLoad()
    for second in range(20, DAY + 1, 20):
        whole = sampled(whole, second)
    assert evidence.observations[BURN.name][0].load[N1][UUID].series == whole.series
    assert (len(whole.series), len(saves)) == (43, 287)
    assert sum(len(record.event_of(line).load[UUID].series) for line in saves) < 2 * len(saves)
    assert sum(load.samples for *_, load in evidence.loads) == whole.samples


def test_the_simulated_gpu_that_droops_is_the_only_one_that_is_throttled():
    machines = SickFleet(48, rack_size=8)
    evidence = machines.run([one for one in load_plan("acceptance").jobs if one.name == "burn"])
    hot = {uuid: load.series for *_, uuid, load in evidence.loads if any(point.throttled for point in load.series)}
    [(uuid, series)] = hot.items()
    assert uuid == f"GPU-{machines.faults['droop']}-1"
    assert series[-1].sm_clock_mhz / series[0].sm_clock_mhz == pytest.approx(0.7, abs=0.02)
    assert series[-1].temperature_c >= 86
