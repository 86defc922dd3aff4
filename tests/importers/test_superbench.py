"""SuperBench's summaries."""

import json
from pathlib import Path

import pytest

from orchestrator.importers import superbench
from orchestrator.importers.input_file import InputFile
from orchestrator.util.errors import InputError
from tests.support.commands import shared_data
from tests.support.imports import imported, saved


def text_of(*summaries):
    return "".join(json.dumps({**summary, "node": f"n{number}"}) + "\n" for number, summary in enumerate(summaries))


def read(*summaries):
    return superbench.read(InputFile(Path("summary.jsonl"), text_of(*summaries)))


def ranked(key, *values):
    return {f"{key}:{rank}": value for rank, value in enumerate(values)}


def numbers(values, node="n0"):
    return [(one.device, one.metric, one.value) for one in values if one.metric and one.nodes == (node,)]


def endings(values, node="n0"):
    own = [one for one in values if not one.metric and one.nodes == (node,)]
    return {one.device: one.trouble and one.trouble.kind for one in own}


@pytest.mark.parametrize(
    "text",
    [
        "",
        'nodes,device,job,metric,value,better\n{"a/b": 1}',
        '[1,0]<stdout>:# nThread 1 nGpus 8, "a/b": 1',
        '{"version": 1, "args": ["/opt/all_reduce_perf"], "env": ["PATH=/bin"], "results": []}',
        '{"DCGM GPU Diagnostic": {"test_categories": [{"category": "Hardware"}]}}',
        json.dumps({"log": '{"a/b": 1, "c/d": 2}\n', "attrs": {"app.kubernetes.io/name": "nccl"}}),
    ],
)
def test_the_file_of_another_tool_is_left_alone(text):
    assert superbench.read(InputFile(Path("file"), text)) is None


@pytest.mark.parametrize(
    ("key", "job", "device", "metric", "better"),
    [
        ("kernel-launch/event_time:3", "kernel-launch", 3, "event_time", "lower"),
        ("kernel-launch/wall_overhead", "kernel-launch", 0, "wall_overhead", "lower"),
        ("gemm-flops:short/2/FP16_TC:7", "gemm-flops:short", 7, "FP16_TC", "higher"),
        ("mem-bw/H2D_Mem_BW:1", "mem-bw", 1, "H2D_Mem_BW", "higher"),
        ("nccl-bw:gdr/allreduce_8388608_busbw", "nccl-bw:gdr", None, "allreduce_8388608_busbw", "higher"),
        ("nccl-bw/allreduce_8388608_busbw:0", "nccl-bw", None, "allreduce_8388608_busbw:0", "higher"),
        ("ib-loopback/ib_write_bw_8388608:5", "ib-loopback", None, "ib_write_bw_8388608:5", "higher"),
        ("gpu-sm-copy-bw/dtoh:31", "gpu-sm-copy-bw", None, "dtoh:31", "higher"),
        ("disk-benchmark/sda_seq_read_read_iops", "disk-benchmark", None, "sda_seq_read_read_iops", "higher"),
        ("nvbandwidth/latency_sm_gpu0_gpu1_lat", "nvbandwidth", None, "latency_sm_gpu0_gpu1_lat", "lower"),
        ("pytorch-matmul/nosharding", "pytorch-matmul", None, "nosharding", "lower"),
        ("x_models/pytorch-x/1/fp16_train_throughput", "x_models/pytorch-x", None, "fp16_train_throughput", "higher"),
        ("monitor/gpu_temperature:2", "monitor", 2, "gpu_temperature", None),
        ("monitor/gpu_corrected_ecc:2", "monitor", 2, "gpu_corrected_ecc", None),
        ("home-made/score:1", "home-made", None, "score:1", None),
    ],
)
def test_a_key_gives_the_job_the_device_and_the_direction(key, job, device, metric, better):
    found = [(one.job, one.device, one.metric, one.better, one.value, one.trouble) for one in read({key: 5})]
    assert found == [(job, device, "", None, None, None), (job, device, metric, better, 5, None)]


@pytest.mark.parametrize(
    ("test", "kept", "others"),
    [
        (
            "nccl-bw",
            "alltoall_16777216_busbw",
            "alltoall_16777216_algbw alltoall_16777216_time alltoall_8388608_busbw alltoall_8_time",
        ),
        ("nccl-bw:small", "allreduce_64_time", "allreduce_64_busbw allreduce_8_time"),
        ("ib-loopback", "IB_write_1024_Avg_0:0", "IB_write_512_Avg_0:0"),
        ("ib-loopback", "ib_read_bw_1024:0 ib_send_bw_512:0", "ib_read_bw_512:0"),
        ("cublaslt-gemm", "fp16_0_64_64_64_flops fp8e4m3_0_8_8_8_flops", "fp16_0_128_8_8_flops"),
        ("x_models/pytorch-x", "throughput_train_float32", "steptime_train_float32"),
        ("megatron-gpt", "fp16_train_throughput", "fp16_train_step_time fp16_train_tflops"),
        ("ort-inference", "fp16_resnet50_time", "fp16_resnet50_time_50 fp16_resnet50_time_99.9"),
        ("cpu-stream", "copy_throughput", "threads copy_time_avg"),
        (
            "disk-benchmark",
            "sda_rand_read_read_iops sda_rand_read_write_read_iops",
            "sda_rand_read_bs sda_rand_read_write_iops sda_rand_read_read_lat_ns_95.0",
        ),
        ("gpu-copy-bw:correctness", "", "cpu_to_gpu0_by_sm_under_numa0_bw"),
        ("cublas-function", "name_sgemm_time", "name_sgemm_correctness name_sgemm_error_rate"),
        ("gpu-burn", "", "time gpu_0_pass"),
    ],
)
def test_each_quantity_is_kept_once_at_its_largest_size(test, kept, others):
    values = read({f"{test}/{metric}": 1 for metric in f"{kept} {others}".split()})
    assert [metric for _, metric, _ in numbers(values)] == kept.split()


def test_a_sweep_is_compared_where_most_nodes_end_it():
    values = read(*({f"ib-loopback/ib_write_bw_{2**n}": n for n in range(1, end)} for end in (4, 4, 5, 3)))
    assert [(one.nodes[0], one.value) for one in values if one.metric] == [("n0", 3), ("n1", 3), ("n2", 3)]


def test_runs_are_repeats():
    values = read({"mem-bw/0/h2d_bw:1": 20, "mem-bw/1/h2d_bw:1": 21})
    assert numbers(values) == [(1, "h2d_bw", 20), (1, "h2d_bw", 21)]


@pytest.mark.parametrize(
    ("summary", "expected"),
    [
        (ranked("mem-bw/return_code", 0, 32, 31, 124), {0: "unmeasured", 1: "unknown", 2: "setup", 3: "unknown"}),
        ({"disk-benchmark/return_code": 0}, {None: "unmeasured"}),
        ({"ib-traffic/return_code": 0}, {None: "unmeasured"}),
        (ranked("ib-loopback/return_code", 31, 0, 35), {None: "setup"}),
        (ranked("mem-bw/return_code", 2, 33, 36, 54), dict.fromkeys(range(4), "setup")),
        ({"gpu-burn/abort": 1, "gpu-burn/return_code": 33}, {0: "setup"}),
        ({"gpu-burn/gpu_0_pass": 1, "gpu-burn/gpu_1_pass": 0, "gpu-burn/abort": 0}, {0: None, 1: "wrong"}),
        (ranked("gpu-burn/gpu_0_pass", 1, 0), {0: None, 1: "wrong"}),
        ({"gpu-burn/abort": 1}, {0: "unknown"}),
        (ranked("cublas-function/name_sgemm_correctness", 0, 1), {0: "wrong", 1: None}),
        ({"cpu-hpl/tests_pass": 0, "cpu-hpl/return_code": 0}, {None: "wrong"}),
        ({"gpu-hpcg/is_valid": 0}, {None: "tool_failure"}),
        (ranked("monitor/gpu_uncorrected_ecc", 0, 2), {0: None, 1: "error"}),
        (ranked("cudnn-function/name_conv_time", -1, 0), {0: "unmeasured", 1: "unmeasured"}),
        ({"ib-traffic/return_code": 32}, {None: "unreadable"}),
        ({"tcp-connectivity/n1_failed_count": 3}, {None: "unreadable"}),
    ],
)
def test_the_tools_own_signs_are_endings_and_not_speeds(summary, expected):
    values = read(summary)
    assert (endings(values), numbers(values)) == (expected, [])


def test_a_failure_without_a_rank_holds_for_the_gpus_that_the_other_nodes_have():
    values = read({"mem-bw/return_code": 32}, ranked("mem-bw/h2d_bw", 20, 20))
    assert endings(values) == {0: "unknown", 1: "unknown"}
    assert "names no GPU" in values[0].trouble.message


def test_values_after_a_failed_rank_go_back_to_their_gpus():
    values = read(ranked("mem-bw/return_code", 0, 32, 0) | ranked("mem-bw/h2d_bw", 20, 9))
    assert numbers(values) == [(0, "h2d_bw", 20), (2, "h2d_bw", 9)]


def test_values_whose_gpu_cannot_be_told_are_held_against_none():
    assert numbers(read(ranked("mem-bw/return_code", 32, 0, 32) | ranked("mem-bw/h2d_bw", 9, 20))) == []


def test_a_test_that_broke_off_gives_no_values():
    assert numbers(read({"nccl-bw/return_code": 32, "nccl-bw/allreduce_1048576_busbw": 3})) == []


@pytest.mark.parametrize(
    ("metric", "mute_nodes", "with_others"),
    [
        ("allreduce_0_1:8388608_busbw", 0, True),
        ("allreduce_8388608_busbw", 2, True),
        ("allreduce_8388608_busbw", 1, False),
    ],
)
def test_a_value_of_several_nodes_is_not_held_against_the_one_that_reports_it(metric, mute_nodes, with_others):
    mute = {"nccl-bw/return_code": 0}
    values = read(*[mute | {f"nccl-bw/{metric}": 90}] * 2, *[mute] * mute_nodes)
    assert [(one.metric, one.has_unnamed_partners) for one in values if one.metric] == [(metric, with_others)] * 2
    if mute_nodes:
        assert endings(values, "n2") == {None: None if with_others else "unmeasured"}


def test_the_summary_in_a_nodes_folder_is_named_after_it():
    values = superbench.read(InputFile(Path("out/nodes/GPU-7/results-summary.json"), '{"mem-bw/h2d_bw:0": 20}'))
    assert {one.nodes for one in values} == {("GPU-7",)}


@pytest.mark.parametrize(
    ("second_line", "said"),
    [
        *(
            (f'{{"node": "b", "a/b": {value}}}', "'a/b' cannot be")
            for value in ("null", "NaN", "-Infinity", "1e999", "9" * 400, "true", "[1]", "{}", '"1"')
        ),
        *((f'{{"node": {name}, "a/b": 1}}', "the node cannot be") for name in ("null", "7", '""', '"a b"', '"a\\n"')),
        ('{"a/b": 1}', "no 'node'"),
        ('{"node": "b", "a/b": 1', "not valid JSON"),
        ('{"node": "b", "a/b": ' + "9" * 5000 + "}", "not valid JSON"),
        ('[{"node": "b"}]', "not the object of one node"),
        ('{"node": "b", "date": 1}', "not of the form"),
        ('{"node": "b", "a/return_code:123456": 1}', "not of the form"),
        ('{"node": "b", "a/return_code": 1, "a/return_code": 0}', "twice"),
        ('{"node": "b", "a/b": 1, "node": "c"}', "twice"),
    ],
    ids=lambda text: text[:40],
)
def test_bad_input_is_refused_with_its_line(second_line, said):
    with pytest.raises(InputError, match=f"^file:2: .*{said}"):
        superbench.read(InputFile(Path("file"), text_of({"a/b": 1}) + second_line))


def test_the_two_faults_that_superbench_finds_are_found():
    view = imported(shared_data("superbench") / "three-nodes-two-faults.jsonl")
    assert list(view.named("fail")) == ["sb-validation-01", "sb-validation-03"]
    assert list(view.named("pass")) == ["sb-validation-02"]
    jobs = [{finding.job for finding in view.nodes[f"sb-validation-0{n}"].findings} for n in (1, 2, 3)]
    assert jobs == [{"kernel-launch"}, set(), {"mem-bw"}]


def test_healthy_nodes_with_the_newer_names_pass():
    assert len(imported(shared_data("superbench") / "three-nodes-newer-names.jsonl").named("pass")) == 3


def test_one_indented_node_is_read_and_has_no_peers():
    view = imported(shared_data("superbench") / "one-node-results-summary.jsonl")
    assert list(view.named("inconclusive")) == ["node-1"]


def test_a_failure_in_a_file_of_its_own_leaves_the_others_passing(tmp_path):
    summaries = [ranked("mem-bw/h2d_bw", 20, 20)] * 3 + [{"mem-bw/return_code": 32}]
    view = imported(*(saved(tmp_path, line, f"{n}.jsonl") for n, line in enumerate(text_of(*summaries).splitlines())))
    assert (list(view.named("pass")), list(view.named("fail"))) == (["n0", "n1", "n2"], ["n3"])


@pytest.mark.parametrize("odd", [{}, {"mem-bw/return_code": 31}, ranked("mem-bw/return_code", 0, 0)])
def test_a_node_that_measured_nothing_is_inconclusive(tmp_path, odd):
    view = imported(saved(tmp_path, text_of(odd, *[ranked("mem-bw/h2d_bw", 20, 20)] * 3)))
    assert (list(view.named("inconclusive")), list(view.named("pass"))) == (["n0"], ["n1", "n2", "n3"])
