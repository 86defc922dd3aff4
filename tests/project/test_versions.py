"""The versions of Ray and torch that we admit, and the private interfaces of theirs that we lean on."""

import ast
import pkgutil
import re
from importlib import metadata

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from tests.support.commands import ROOT

# Ray, torch and nvidia-ml-py do not promise to keep these. Run `make compat` when you change the list.
PRIVATE = [
    # Several embedded nodes.
    "ray.cluster_utils.Cluster",
    # A node on a host, with free ports and no search for its own address.
    "ray._private.node.Node",
    "ray._private.parameter.RayParams",
    # A Ray without the dashboard's process.
    "ray._private.node.Node.start_api_server",
    # Telling a head from any other open port.
    "ray._raylet.GcsClient",
    # Seeing that someone else holds a node.
    "ray._private.state.available_resources_per_node",
    # A timeout on each request.
    "ray.job_submission.JobSubmissionClient._do_request",
    # The warning where Ray has no tokens.
    "ray._private.authentication.authentication_utils.is_token_auth_enabled",
    # fp8 products.
    "torch._scaled_mm",
    # int8 products.
    "torch._int_mm",
    # Scaling all gradients in a few kernels.
    "torch._foreach_mul_",
    "torch._foreach_div_",
    # Planning a save without torch's slow search for overlapping shards.
    "torch.distributed.checkpoint.default_planner.dedup_save_plans",
    # Compiling afresh in a warm rank.
    "torch._dynamo.reset",
    # Counting graphs and graph breaks.
    "torch._dynamo.utils.counters",
    # Telling a compiler's failure from a GPU's.
    "torch._dynamo.exc.TorchDynamoException",
    # Loss scaling with fp16 weights.
    "torch.amp.GradScaler._unscale_grads_",
    # Finding the rank that is behind in a hang.
    "torch.distributed.ProcessGroup._get_sequence_number_for_group",
    # Listing a job's groups, to leave them without the deadlock of gloo in torch 2.7.
    "torch.distributed.distributed_c10d._world",
    "torch.distributed.ProcessGroup._get_backend",
    # The job's timeout for a mesh's groups. On torch 2.7, gloo ignores it and keeps 30 minutes.
    "torch.distributed.distributed_c10d._set_pg_timeout",
    # On torch 2.7, whose gloo cannot average: FSDP's gradients are summed and divided.
    "torch.distributed.fsdp._fully_shard._fsdp_collectives._get_gradient_divide_factors",
    # On torch 2.7, timing a rank's own compute under FSDP.
    "torch.distributed.fsdp.FSDPModule._get_fsdp_state",
    # Forgetting the last job's device meshes.
    "torch.distributed.tensor.DTensor._op_dispatcher.sharding_propagator.propagate_op_sharding.cache.cache_clear",
    # Forgetting the last job's device meshes, in the cache that newer torch keeps in C++.
    "torch._C._clear_DTensor_sharding_propagator_cache",
    # NVML's calls that are newer than the node's nvidia-ml-py.
    "pynvml._nvmlGetFunctionPointer",
]
FIRST_VERSION = {
    "ray._private.authentication.authentication_utils.is_token_auth_enabled": "2.52",
    "torch._C._clear_DTensor_sharding_propagator_cache": "2.11",
}
"""For those that the oldest admitted version lacks."""
OF_INSTANCES = {"_fsdp_param_group"}
"""Those that only an object has, and so cannot be looked up here. This one is of what `_get_fsdp_state` returns."""


def admitted(package):
    needs = re.search(r"^dependencies = \[(.*?)^\]", (ROOT / "pyproject.toml").read_text(), re.M | re.S)[1]
    return next(need.specifier for need in map(Requirement, re.findall('"(.*?)"', needs)) if need.name == package)


@pytest.mark.parametrize("version", ["2.7.0a0+7c8ec84dab.nv25.3", "2.7.0+cu126", "2.10.0a0+b558c986e8.nv25.11"])
def test_pip_keeps_the_torch_that_a_cluster_has(version):
    assert admitted("torch").contains(version, prereleases=True)  # As pip asks of what is installed.


def test_pip_brings_no_click_that_breaks_an_old_rays_command():
    assert list(admitted("click").filter(["8.2.1", "8.3.3", "8.4.2", "8.5.0", "8.5.1"])) == ["8.2.1", "8.5.1"]


@pytest.mark.parametrize("package", ["ray", "torch"])
def test_make_compat_tests_the_oldest_that_is_admitted(package):
    oldest = re.search(rf"^{package}==(.*)", (ROOT / "constraints-oldest.txt").read_text(), re.M)[1]
    (floor,) = admitted(package)
    assert Version(Version(floor.version).base_version) == Version(oldest)


@pytest.mark.parametrize("name", PRIVATE)
def test_each_private_interface_is_still_there(name):
    since = FIRST_VERSION.get(name)
    if since and Version(metadata.version(name.partition(".")[0])).release < Version(since).release:
        pytest.skip(f"it came with {since}")
    assert pkgutil.resolve_name(name) is not None


def private_names_in(source):
    """What is imported from Ray or torch by a private path, and private attributes of anything but our own objects."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] in ("ray", "torch"):
            yield from (one.name for one in node.names if "._" in f"{node.module}.{one.name}")
        elif isinstance(node, ast.Attribute) and re.match("_[^_]", node.attr) and ast.unparse(node.value) != "self":
            yield node.attr


def test_every_private_interface_in_use_is_listed():
    listed = OF_INSTANCES | {word for name in PRIVATE for word in name.split(".")}
    used = {name for path in (ROOT / "orchestrator").rglob("*.py") for name in private_names_in(path.read_text())}
    assert {"_scaled_mm", "GcsClient"} <= used
    of_the_standard_library = {"_asdict", "_fields", "_replace", "_exit", "_split", "_current_frames"}
    assert used - listed <= of_the_standard_library
