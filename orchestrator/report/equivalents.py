"""The command of a standard tool that shows the same fault, since a vendor will not install this package."""

import math
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from orchestrator.evidence.observations import Observation
from orchestrator.model.fleet import NodeInfo
from orchestrator.model.job import Job
from orchestrator.report.model import Finding
from orchestrator.report.proof import quoted_trial
from orchestrator.report.reproduction import can_be_repeated, environment
from orchestrator.report.view import View
from orchestrator.util.secrets import names_in

_MIB = 2**20
_DCGM_SECONDS = 60
"""For a job that counts steps and has no duration."""
_NCCL_PROGRAMS = {"all_to_all": "alltoall", "send_recv": "sendrecv"}
_ROCBLAS_TYPES = {"fp32": "f32_r", "fp16": "f16_r", "bf16": "bf16_r", "half": "bf16_r"}
# By metric: nvbandwidth's test, and what to read.
_COPIES = {
    "host_to_device_gb_per_sec": ("host_to_device_memcpy_ce", "Read its one figure, in GB/s."),
    "device_to_host_gb_per_sec": ("device_to_host_memcpy_ce", "Read its one figure, in GB/s."),
    "copy_gb_per_sec": (
        "device_local_copy",
        "Double its figure, since ours counts the bytes read and those written. Older releases lack this test.",
    ),
}
_PAIR_COPIES = {
    "one_way_gb_per_sec": "device_to_device_memcpy_write_ce",
    "both_ways_gb_per_sec": "device_to_device_bidirectional_memcpy_write_ce",
}
# By metric: fio's options, and what to read.
_FIO_JOBS = {
    "write_gb_per_sec": ("--rw=write --overwrite=1 --end_fsync=1", "Read 'bw' in the line that starts with WRITE."),
    "read_gb_per_sec": ("--rw=read", "Read 'bw' in the line that starts with READ."),
    "random_read_iops": ("--rw=randread --ioengine=libaio", "Read 'IOPS'."),
}
# By the kind of a health finding: the command, and what to read.
_NVIDIA_QUERIES = {
    "ecc": ("nvidia-smi -q -d ECC", "Read the uncorrectable errors. A reset clears the volatile ones."),
    "row_remap": ("nvidia-smi -q -d ROW_REMAPPER", "Read whether a remapping is pending or has failed."),
    "power_limit": ("nvidia-smi -q -d POWER", "Compare the current power limit with the default one."),
    "pcie": ("nvidia-smi -q", "Read 'GPU Link Info', under load: an idle GPU lowers its link's speed."),
    "nvlink": ("nvidia-smi nvlink --status", "Look for inactive links. '--errorcounters' shows their errors."),
}
_AMD_QUERIES = {
    "ecc": ("amd-smi metric", "Read the uncorrectable errors under ECC."),
    "row_remap": ("amd-smi bad-pages", "Read the pages that are retired or pending."),
    "nvlink": ("amd-smi xgmi", "Read the state of each link."),
}
_ONLY_NEAR = "It is not the same test, so compare it with a healthy {part} and not with our limit."


@dataclass(frozen=True)
class Equivalent:
    """A command for a shell, with the tool that it needs and how to read its output."""

    tool: str
    command: str
    reading: str


@dataclass(frozen=True)
class _Case:
    """A finding of a job, with the trial that it quotes."""

    view: View
    node: NodeInfo
    finding: Finding
    job: Job
    bad: Observation

    def param(self, name: str) -> int:
        return int(self.job.params[name])


def equivalent(view: View, node_name: str, finding: Finding) -> Equivalent | None:
    """None where no standard tool does like work. For a link or a rack, give any of its nodes."""
    node = view.evidence.nodes.get(node_name)
    if not node or view.evidence.is_imported:
        return None
    job = view.jobs.get(finding.job or "")
    bad = quoted_trial(view, node_name, finding) if job and can_be_repeated(finding) else None
    if query := _of_health(view, node, finding):
        return query
    if not job or not bad or job.workload not in _OF_WORKLOAD:
        return None
    if view.evidence.on_cpu and job.workload != "storage":
        return None
    return _OF_WORKLOAD[job.workload](_Case(view, node, finding, job, bad))


def _of_health(view: View, node: NodeInfo, finding: Finding) -> Equivalent | None:
    if finding.kind == "infiniband":
        return Equivalent("ibv_devinfo", "ibv_devinfo -v", "Read each port's state, active_width and active_speed.")
    if view.evidence.on_cpu:
        return None
    tool = "amd-smi" if node.has_amd_gpus else "nvidia-smi"
    if finding.kind in ("gpu_count", "gpu_lost", "gpu_model"):
        return Equivalent(tool, f"{tool} {'list' if node.has_amd_gpus else '-L'}", "It lists the GPUs that answer.")
    if finding.device is None:
        return None
    if node.has_amd_gpus:
        return Equivalent(tool, *_AMD_QUERIES[finding.kind]) if finding.kind in _AMD_QUERIES else None
    gpu = _nvml_index(view, node, finding.device)
    if finding.kind == "xid":
        reading = "Look for 'Fail'. An Xid may not come again, so the kernel's log below is the evidence."
        return Equivalent("DCGM", f"dcgmi diag -r 3 -i {gpu}", reading)
    if finding.kind in _NVIDIA_QUERIES:
        command, reading = _NVIDIA_QUERIES[finding.kind]
        return Equivalent(tool, f"{command} -i {gpu}", reading)
    return None


def _nvml_index(view: View, node: NodeInfo, index: int) -> int:
    """The number that nvidia-smi gives a GPU. Ours counts only the GPUs that the run was given."""
    device = node.device(index)
    listed = (gpu for snapshot in view.evidence.health.get(node.name, ()) for gpu in snapshot.gpus)
    return next((gpu.index for gpu in listed if device and gpu.serves(device.uuid)), index)


def _only(case: _Case, devices: Sequence[int]) -> dict[str, str]:
    """The variables that show a program these GPUs alone."""
    if case.node.has_amd_gpus:
        return {"HIP_VISIBLE_DEVICES": ",".join(map(str, devices))}
    indices = (str(_nvml_index(case.view, case.node, device)) for device in devices)
    return {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": ",".join(indices)}


def _with(variables: dict[str, str], program: str) -> str:
    settings = [f"{name}={value}" for name, value in variables.items() if not names_in(value)]
    return f"env {shlex.join(settings)} \\\n  {program}" if settings else program


def _collective(case: _Case) -> Equivalent | None:
    op, sizes, metric = case.job.params["op"], sorted(case.job.params["sizes"]), case.finding.metric
    if op == "dispatch":
        return None
    if metric == "latency_us":
        sweep, reading = f"-b {sizes[0]} -e {sizes[0]}", "Read the column 'time', in microseconds."
    elif metric:
        sweep, reading = f"-b {sizes[-1]} -e {sizes[-1]}", f"Read the column '{metric.partition('_')[0]}', in GB/s."
    else:
        sweep, reading = f"-b {sizes[0]} -e {sizes[-1]} -f 2", "It must finish, with 0 in the column '#wrong'."
    program = shlex.quote(f"{_NCCL_PROGRAMS.get(op, op)}_perf")
    nodes = [case.view.evidence.nodes[name] for name in case.bad.nodes]
    variables = environment(case.view, case.job, nodes[0])
    variables = {name: value for name, value in variables.items() if not name.startswith("GLOO_")}
    if secret := [name for name, value in variables.items() if names_in(value)]:
        reading += f" First export {', '.join(secret)}, which this page does not show."
    tool = "rccl-tests" if case.node.has_amd_gpus else "nccl-tests"
    if len(nodes) == 1:
        return Equivalent(tool, _with(variables, f"{program} {sweep} -g {len(case.node.devices)}"), reading)
    rail = case.bad.device
    variables |= {} if rail is None else _only(case, [rail])
    slots = [len(node.devices) if rail is None else 1 for node in nodes]
    places = ",".join(f"{node.host or node.name}:{count}" for node, count in zip(nodes, slots, strict=True))
    passed = [
        word for name, value in variables.items() for word in ("-x", name if name in secret else f"{name}={value}")
    ]
    launch = shlex.join(["mpirun", "-np", str(sum(slots)), "-H", places, "--bind-to", "none", *passed])
    return Equivalent(f"{tool}, built with MPI=1, and Open MPI", f"{launch} \\\n  {program} {sweep} -g 1", reading)


def _products(case: _Case) -> Equivalent | None:
    size, dtype, device = case.param("size"), case.job.params["dtype"], case.finding.device
    near = _ONLY_NEAR.format(part="GPU")
    if case.node.has_amd_gpus:
        if dtype not in _ROCBLAS_TYPES or device is None or not case.finding.metric:
            return None
        shape = " ".join(f"{flag} {size}" for flag in ("-m", "-n", "-k", "--lda", "--ldb", "--ldc", "--ldd"))
        types = " ".join(f"--{matrix}_type {_ROCBLAS_TYPES[dtype]}" for matrix in "abcd")
        command = f"rocblas-bench -f gemm_ex --device {device} -i 1000 {shape} \\\n  {types} --compute_type f32_r"
        return Equivalent("rocblas-bench", command, f"Read 'rocblas-Gflops'. {near}")
    # DCGM's `diagnostic` multiplies in half, single or double precision only.
    precision, its_dtype = ("single", "fp32") if dtype in ("fp32", "tf32") else ("half", "fp16")
    reading = f"Read its line 'approximately ... gigaflops'. {near}" if case.finding.metric else "Look for 'Fail'."
    if dtype != its_dtype:
        reading += f" It multiplies in {its_dtype}, and this job in {dtype}."
    return _dcgm(case, "diagnostic", {"matrix_dim": size, "precision": precision}, reading)


def _dcgm(case: _Case, test: str, parameters: dict[str, object], reading: str) -> Equivalent:
    seconds = math.ceil(case.job.duration) or _DCGM_SECONDS
    parameters = {"is_allowed": "true", "test_duration": seconds} | parameters
    joined = ";".join(f"{test}.{name}={value}" for name, value in parameters.items())
    device = case.finding.device
    gpu = "" if device is None else f" -i {_nvml_index(case.view, case.node, device)}"
    return Equivalent("DCGM", f"dcgmi diag -r {test}{gpu} -v -p {shlex.quote(joined)}", reading)


def _memory(case: _Case) -> Equivalent | None:
    metric, device = case.finding.metric, case.finding.device
    if case.node.has_amd_gpus:
        return None
    if not metric:
        return _dcgm(case, "memtest", {}, "Look for 'Fail'. Its patterns are not the same as ours.")
    if metric not in _COPIES or device is None:
        return None
    test, reading = _COPIES[metric]
    return Equivalent("nvbandwidth", _with(_only(case, [device]), _nvbandwidth(case, test)), reading)


def _gpu_pairs(case: _Case) -> Equivalent | None:
    if case.node.has_amd_gpus or not (test := _PAIR_COPIES.get(case.finding.metric or "")):
        return None
    reading = f"Look for the low figures in its matrix of GPUs. {_ONLY_NEAR.format(part='pair')}"
    return Equivalent("nvbandwidth", _nvbandwidth(case, test), reading)


def _nvbandwidth(case: _Case, test: str) -> str:
    return f"nvbandwidth -t {test} -b {math.ceil(case.param('size') / _MIB)}"


def _storage(case: _Case) -> Equivalent | None:
    metric, params = case.finding.metric or "", case.job.params
    if metric not in _FIO_JOBS or len(case.bad.nodes) > 1:
        return None
    options, reading = _FIO_JOBS[metric]
    if metric == "random_read_iops":
        options += f" --bs=4096 --iodepth={case.param('queue_depth')}"
    else:
        options += f" --bs={min(case.param('block_size'), case.param('size'))}"
    folder = case.bad.results[0].details.get("folder") or params.get("folder") or "/tmp"
    # To fio, a colon separates folders.
    directory = shlex.quote("--directory=" + str(folder).replace(":", "\\:"))
    each = f"--numjobs={len(case.bad.results)} --size={case.param('size')} --direct={int(params.get('direct', True))}"
    command = (
        f"fio --name=orchestrator-storage {directory} {each} \\\n  {options} --loops=3 --group_reporting --unlink=1"
    )
    return Equivalent("fio", command, reading)


_OF_WORKLOAD: dict[str, Callable[[_Case], Equivalent | None]] = {
    "collective": _collective,
    "matmul": _products,
    "burn": _products,
    "memory": _memory,
    "gpu_pairs": _gpu_pairs,
    "storage": _storage,
}
