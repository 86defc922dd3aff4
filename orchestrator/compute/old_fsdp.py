"""What FSDP lacks in older torch. Most of this file can go when the oldest that we support is 2.11."""

from functools import cache
from typing import Any

import torch
from torch.distributed.fsdp import FSDPModule


def fit_for_cpu(part: Any) -> None:
    """Works around older torch on CPUs, where HSDP wants stream events, and gloo sums when told to average."""
    if torch.__version__ < "2.11":
        stream: Any = torch.cpu.Stream
        stream.record_event = lambda _: torch.cpu.Event()
    if hasattr(part, "set_force_sum_reduction_for_comms"):
        part.set_force_sum_reduction_for_comms(True)
    else:
        _reduce_as_fp16_is()


@cache
def _reduce_as_fp16_is() -> None:
    """Makes FSDP sum and then divide all gradients, as it does for fp16, for the rest of this process's life."""
    from torch.distributed.fsdp._fully_shard import _fsdp_collectives

    collectives: Any = _fsdp_collectives
    factors = collectives._get_gradient_divide_factors
    collectives._get_gradient_divide_factors = lambda shard, replicate, *_: factors(shard, replicate, torch.float16)


def stay_gathered_after_forward(root: Any) -> None:
    if hasattr(root, "set_reshard_after_forward"):
        root.set_reshard_after_forward(False)
        return
    for part in root.modules():
        if isinstance(part, FSDPModule):
            state: Any = part._get_fsdp_state()
            state._fsdp_param_group.post_forward_mesh_info = None
