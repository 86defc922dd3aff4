from __future__ import annotations

import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

from pydantic import Field

from orchestrator.compute.strategies import DistributedName
from orchestrator.hardware import identity, mounts
from orchestrator.model.job import Subject
from orchestrator.util import text
from orchestrator.util.errors import SetupError
from orchestrator.util.units import GB, Count, Text
from orchestrator.workloads.base import FullRank, higher, lower
from orchestrator.workloads.folders import NEW_RUN, require_room, scratch_folder, telling_whose_fault
from orchestrator.workloads.training import TrainingParams, TrainingWorkload, check_training, training

_ROUNDS = 2
# The weights, and AdamW's two moments.
_COPIES_IN_THE_STATE = 3


class CheckpointParams(TrainingParams):
    """The parameters of `checkpoint`."""

    strategy: DistributedName = "fsdp"
    folder: Text | None = Field(
        None, min_length=1, description="Across nodes, a folder that all mount. Default: the temporary folder."
    )
    warmup_steps: int = Field(2, ge=1, description="Training steps before the first save.")
    steps: Count | None = Field(None, description=f"Rounds of saving and loading. Default: {_ROUNDS}.")

    def estimated_bytes(self, world_size: int, shards: int | None) -> int:
        """A rank also holds what it has loaded for another."""
        loaded = _COPIES_IN_THE_STATE * self.weight_bytes * self.architecture.parameters // (shards or 1)
        return super().estimated_bytes(world_size, shards) + loaded


class Checkpoint(TrainingWorkload):
    """Saves a sharded model and its optimizer with torch.distributed.checkpoint, and loads them on other ranks.

    Every byte must come back, and training must continue with the same loss.
    """

    Params = CheckpointParams
    params: CheckpointParams
    scopes = ("node", "cluster", "group")
    imports = (*TrainingWorkload.imports, "orchestrator.workloads.checkpoint_rounds")
    metrics = {
        "save_gb_per_sec": higher("`checkpoint_gb` / `save_sec`.", total=True, shared=True),
        "load_gb_per_sec": higher("`checkpoint_gb` / `load_sec`.", total=True, shared=True),
        "stall_sec": lower("Training time lost to a background save.", shared=True),
        "save_sec": lower("A blocking save, until every rank has flushed.", shared=True),
        "background_save_sec": lower("A background save, until it is flushed.", shared=True),
        "load_sec": lower("Loading onto the devices, with empty page caches.", shared=True),
        "start_up_sec": lower("Imports, rendezvous, building the model and one step.", shared=True),
        "checkpoint_gb": lower("The weights and the optimizer's state.", shared=True),
    }

    @classmethod
    def subject_for(cls, params: Any) -> Subject:
        return "host"

    def run(self, rank: FullRank) -> dict[str, float]:
        parent = Path(self.params.folder or tempfile.gettempdir()).absolute()
        with telling_whose_fault(parent), scratch_folder(rank, parent) as scratch:
            self._require_a_shared_disk(parent, scratch.is_shared)
            rank.details |= {"folder": str(parent), "file_system": mounts.file_system(parent)}
            if disk := identity.disk_of(parent):
                rank.details["disk"] = disk
            return self._measure(rank, scratch.path)

    def _require_a_shared_disk(self, parent: Path, is_shared: bool) -> None:
        if not self.params.folder and (kind := mounts.file_system(parent)) in mounts.IN_MEMORY:
            problem, remedy = f"the node's temporary folder ({kind}) is in memory", "a `folder` on a disk"
        elif not is_shared:
            folder = parent if self.params.folder else "their temporary folder"
            problem = f"a checkpoint across nodes needs a shared folder, and these nodes do not share {folder}"
            remedy = "a `folder` that they all mount, or `scope: node` to test each node's own disk"
        else:
            return
        raise SetupError(problem, f"Give the job {remedy}, or name it under `waive:` in the cluster file. {NEW_RUN}")

    def _measure(self, rank: FullRank, folder: Path) -> dict[str, float]:
        from orchestrator.workloads.checkpoint_rounds import Rounds

        params, began = self.params, time.monotonic()
        with training(params, rank) as trainer:
            trainer.step()
            rank.hardware.synchronize()
            start_up = max(rank.gather(rank.seconds_to_join + time.monotonic() - began - (params.settle or 0)))
            # In fp16 the first steps may overflow and be skipped, which leaves the optimizer without a state.
            while trainer.steps < params.warmup_steps or not trainer.optimizer.state:
                trainer.step()
                check_training(trainer, rank)
            size = sum(tensor.numel() * tensor.element_size() for tensor in trainer.state().values())
            remedy = "Make room, choose another `folder`, or a smaller model."
            require_room(folder.parent, size, f"a checkpoint of {text.size(size)}", remedy)
            rank.gather(0)  # No rank may take room before all have looked.
            rounds = Rounds(trainer, rank, folder)
            length = params.length(warm_up=False) | {"steps": params.steps or _ROUNDS}
            rank.time_on_host(rounds.run_one, name="rounds", together=True, **length)
            check_training(trainer, rank)
        for name, seconds in rounds.seconds.items():
            rank.keep(name, seconds)
        times = {f"{name}_sec": statistics.fmean(seconds) for name, seconds in rounds.seconds.items()}
        rates = {f"{name}_gb_per_sec": size / GB / times[f"{name}_sec"] for name in ("save", "load")}
        return rates | times | {"start_up_sec": start_up, "checkpoint_gb": size / GB}
