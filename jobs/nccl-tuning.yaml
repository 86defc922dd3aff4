# Does any of NCCL's settings make all-reduce over all nodes faster? It ends with the settings to export.
name: nccl-tuning
device: cuda
jobs:
  # One slow node would hold every point to its own speed. The rule is that of `quick`.
  - name: fabric
    workload: collective
    scope: pair
    timeout: 3m
    env: {NCCL_MNNVL_ENABLE: 0, NCCL_ALGO: Ring}
    params: {op: all_reduce, sizes: [1KiB, 4GiB], duration: 10s}
    accept:
      busbw_gb_per_sec: {of_peak: 70%, or_of_healthy: 80%, peers: 10%, source: "no real run has confirmed this floor"}
  # The largest size decides, so make it that of your own gradients' buckets.
  - name: tuning
    workload: collective
    scope: cluster
    repeats: 3
    params: {op: all_reduce, sizes: [1MiB, 16MiB, 256MiB], duration: 9s}
    matrix:
      # null leaves a variable as the nodes have it. The prefix needs NCCL 2.24, and spares the other collectives.
      env.NCCL_ALGO: [null, "allreduce:ring", "allreduce:tree"]
      env.NCCL_MIN_CTAS: [null, 32]
      env.NCCL_IB_QPS_PER_CONNECTION: [null, 4]
