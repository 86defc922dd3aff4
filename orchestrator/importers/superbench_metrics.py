"""What the names of SuperBench's tests and metrics mean.

The facts are from github.com/microsoft/superbenchmark: docs/user-tutorial/benchmarks and superbench/benchmarks.
"""

import math
import re
from functools import cache

from orchestrator.importers.measurement import Trouble, trouble_of
from orchestrator.model import endings
from orchestrator.model.job import Better

# The name decides the scope, since a file of one node may show no rank. Other ranks are NICs, or work in lockstep.
PER_GPU = re.compile(
    r"(kernel-launch|gemm-flops|mem-bw|cu(blas|dnn)-function|(cu|hip)blaslt-gemm|(ort|tensorrt)-inference"
    r"|nvbench-[\w-]+|gpu-burn|monitor)(:.*)?"
)
ALWAYS_SPANS_NODES = re.compile(r"ib-traffic|gpcnet-|tcp-connectivity")
MAY_SPAN_NODES = re.compile(r"[nr]ccl-bw|(pytorch-)?dist-inference|megatron-|model-benchmarks|\w+_models/")
GROUP_OF_A_PATTERN = re.compile(r"[a-z]+_\d+_\d+:\d+_")

# These are matched against `test/metric`, without the test's annotation and in lower case.
_SWEEP = re.compile(
    r"([nr]ccl-bw/[a-z]+(?:_\d+_\d+:|_)|ib-(?:loopback|traffic)/ib_[a-z_]+|(?:cu|hip)blaslt-gemm/[a-z\d]+_)"
    r"(\d{1,20}(?:(?:_\d{1,20}){3}(?=_flops))?)"
)
_LEFT_OUT = re.compile(
    # The same quantity is kept under another name. Below a megabyte that is the time, as busbw rounds towards zero.
    r"[nr]ccl-bw/.*(_algbw|[_:]\d{1,6}_busbw|\d{7}_time)$|steptime_|_step_time$|_train_tflops$|_sum_(bw|lat)$"
    r"|([cg]pu-stream|gpu-hpcg)/.*_(time|ratio)|cpu-hpl/time|_(host|end_to_end)_time_mean$|_per_process$"
    r"|cublas-function/.*_error(_rate)?$"
    # Tails are too noisy to hold against a node.
    r"|_(50|90|95|99|99\.9)(\.0)?$"
    # These are settings, and the side of a disk test that does no work.
    r"|gpu-burn/time|cpu-stream/threads|_bs$|_(seq|rand)_(read_write|write_read)_(iops|lat)"
)
_DIRECTIONS: dict[Better, re.Pattern[str]] = {
    "higher": re.compile(
        r"[/_]((bus)?bw|[gt]?flops|iops)$|[/_]throughput(_|$)|^(gemm-flops|gpu-sm-copy-bw)/|^ib-loopback/ib_"
    ),
    "lower": re.compile(
        r"_(time|lat|overhead|cost|us)$|_time_mean$|/step_times$|matmul/(nosharding|allreduce|allgather)$"
    ),
}

_RETURN_CODES = {
    1: "an argument is invalid",
    2: "the test's type is invalid",
    3: "its result is malformed",
    4: "an exception",
    10: "no precision is supported",
    13: "its distributed set-up failed",
    14: "its distributed set-up could not be ended",
    15: "its data could not be made",
    16: "its data loader could not be made",
    17: "its optimizer could not be made",
    18: "its model could not be made",
    30: "no program is named",
    31: "its program is missing",
    32: "its program failed",
    33: "its output could not be parsed",
    34: "the GPU's architecture is not supported",
    35: "it could not list the NICs or the cores",
    36: "MPI could not be started",
    50: "no image is named",
    51: "no container is named",
    52: "its image could not be pulled",
    53: "its container failed",
    54: "its container's output could not be parsed",
    124: "it timed out",
}
READ_THE_LOG = "Read SuperBench's log of this test, mend the cause and run it again."


def _plain(test: str, metric: str) -> str:
    return f"{test.partition(':')[0]}/{metric}".lower()


@cache
def sweep(test: str, metric: str) -> tuple[str, int] | None:
    """Returns the sweep over sizes that a metric belongs to, and its size. A GEMM's is the product of its shape."""
    found = _SWEEP.match(_plain(test, metric))
    return (found[1], math.prod(int(side) or 1 for side in found[2].split("_"))) if found else None


@cache
def is_left_out(test: str, metric: str) -> bool:
    # SuperBench's own configurations check the data on one small copy, whose speed means nothing.
    return test.endswith(":correctness") or bool(_LEFT_OUT.search(_plain(test, metric)))


@cache
def direction(test: str, metric: str) -> Better | None:
    known = (better for better, names in _DIRECTIONS.items() if names.search(_plain(test, metric)))
    return None if test == "monitor" else next(known, None)


def is_sign(metric: str) -> bool:
    """Whether the metric is a status, such as a return code or a check's result, and not a measurement."""
    return metric in ("return_code", "abort", "is_valid", "gpu_uncorrected_ecc") or metric.endswith(
        ("_pass", "_correctness", "_failed_count")
    )


def trouble_in(sign: str, value: float) -> Trouble | None:
    if sign.endswith(("_pass", "_correctness")):
        return None if value == 1 else Trouble("wrong", f"SuperBench's check of the result failed: {sign} is {value:g}")
    if sign == "is_valid":
        return None if value == 1 else Trouble("tool_failure", "SuperBench calls the run invalid", READ_THE_LOG)
    if value == 0:
        return None
    if sign != "return_code":
        return Trouble(
            "error" if sign == "gpu_uncorrected_ecc" else "unknown", f"SuperBench reports {sign} = {value:g}"
        )
    meaning = _RETURN_CODES.get(int(value))
    message = f"SuperBench's return code is {value:g}" + (f": {meaning}" if meaning else "")
    return trouble_of(endings.classify("", code=("superbench", int(value))), message, READ_THE_LOG)
