# How do DDP, FSDP and HSDP scale over 1, 2, 4... nodes, up to all? For GPUs of 40 GB or more.
name: scaling
device: cuda
jobs:
  # These two find the slow nodes, which the study then leaves out. Their rules are those of `quick`.
  - name: gemm
    workload: matmul
    timeout: 2m
    params: {size: 8192, dtype: half, duration: 10s}
    accept:
      tflops: {of_peak: 60%, or_of_healthy: 70%, peers: 10%, source: &unconfirmed "no real run has confirmed this floor"}
  - name: fabric
    workload: collective
    scope: pair
    timeout: 3m
    env: {NCCL_MNNVL_ENABLE: 0, NCCL_ALGO: Ring}
    params: {op: all_reduce, sizes: [1KiB, 4GiB], duration: 10s}
    accept:
      busbw_gb_per_sec: {of_peak: 70%, or_of_healthy: 80%, peers: 10%, source: *unconfirmed}
  # Each rank keeps its batch, which is weak scaling. A global_batch_size in place of batch_size makes it strong.
  - name: scaling
    workload: train
    scope: group
    repeats: 3
    params: {model: llama-1b, dtype: bf16, cast_weights: true, batch_size: 1, seq_len: 4096, duration: 10s}
    matrix:
      params.strategy: [ddp, fsdp, hsdp]
      group: [1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, all]
