"""What `fingerprint`'s hashes cost, and whether healthy devices ever differ. `python -m benchmarks.fingerprint`."""

import statistics
from unittest import mock

import torch

from benchmarks.bare import seconds_a_step
from orchestrator.compute.device import Device
from orchestrator.compute.hashed_training import HashedTraining
from orchestrator.compute.hashing import Hashes
from orchestrator.verdict.judge import judge
from orchestrator.workloads.fingerprint import FingerprintParams

MOST_COST = 0.25


def hashing_cost(device, width, batch_size, seq_len, turns):
    """For each turn, how much longer a rotation of the types takes with its hashes than without."""
    training = HashedTraining(width, batch_size, seq_len, 0, device)
    training.restart()

    def seconds(finish):
        return seconds_a_step(
            lambda: [finish(training.step(n)) for n in range(len(training.types))], 0, 1, device.torch
        )

    def bare():
        with mock.patch.object(Hashes, "add", lambda *_: None):
            return seconds(id)

    with device.deterministic():
        return [seconds(Hashes.running) / bare() - 1 for _ in range(turns + 1)][1:]


def main():
    from benchmarks.rig import rig  # A GPU's probe imports this module too, and needs no Ray.

    torch.set_num_threads(1)
    usual = FingerprintParams()
    low, cost, high = statistics.quantiles(hashing_cost(Device(), usual.width, usual.batch_size, usual.seq_len, 21))
    print(f"Hashing costs {cost:.0%} ({low:.0%} to {high:.0%}); the target is at most {MOST_COST:.0%}")
    with rig([{"name": "fingerprint", "workload": "fingerprint", "repeats": 34}], nodes=3, ranks=2) as ours:
        evidence = ours.run(["fingerprint"])
    taken = sum(bool(one.results[0].fingerprint) for one in evidence.observations["fingerprint"])
    print(f"{taken} fingerprints on six ranks gave {len(judge(evidence).jobs['fingerprint'].findings)} findings")


if __name__ == "__main__":
    main()
