# `nccl-tuning` on CPUs, to see what it prints. CPU ranks do not use NCCL, so its points differ only by noise.
name: nccl-tuning-cpu
device: cpu
jobs:
  - name: tuning
    workload: collective
    scope: cluster
    repeats: 3
    params: {op: all_reduce, sizes: [64KiB, 1MiB], steps: 10}
    matrix:
      env.NCCL_ALGO: ["allreduce:ring", "allreduce:tree"]
