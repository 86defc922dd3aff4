# For new or repaired nodes with GPUs of 40 GB or more.
# docs/floors.md gives the reason for each floor.
name: acceptance
device: cuda
x-unconfirmed: &unconfirmed "no real run has confirmed this floor"
# Healthy GPUs of one node differ by 5% or more, so `peers` allows 10%.
x-flops: &flops {of_peak: 60%, or_of_healthy: 70%, peers: 10%, source: *unconfirmed}
x-link: &link {of_peak: 65%, or_of_healthy: 85%, peers: 10%, source: *unconfirmed}
x-rack: &rack {of_peak: 60%, or_of_healthy: 70%, peers: 10%, source: *unconfirmed}
x-bandwidth: &bandwidth {busbw_gb_per_sec: *link}
x-sweep: &sweep {sizes: [1KiB, 1MiB, 32MiB, 256MiB, 4GiB]}
# The jobs that measure NICs follow each other and share this, since each change of env restarts the ranks.
x-nics: &nics
  NCCL_MNNVL_ENABLE: 0  # Inside an NVLink domain, NCCL would otherwise leave the NICs idle.
  NCCL_ALGO: Ring  # Other algorithms can report more than the NICs carry (nccl-tests issue 196).
x-encoder: &encoder
  model: encoder-1.5b
  dtype: bf16
  cast_weights: true
  batch_size: 2
  seq_len: 2048
  warmup_steps: 5
  learning_rate: 1.0e-5  # A loss that diverged by itself would read as corruption.
jobs:
  - {name: health, workload: health}
  # A fault that shows in one trial of four takes about twenty trials to be seen twice, here and in `rails`.
  - name: gemm-bf16
    workload: matmul
    repeats: 16
    params: {size: 8192, dtype: bf16, duration: 10s}
    accept: {tflops: *flops}
  - {name: gemm-fp8, workload: matmul, params: {size: 8192, dtype: fp8, duration: 30s}, accept: {tflops: *flops}}
  - name: memory
    workload: memory
    params: {size: 2GiB, share: 90%, duration: 30s, take_turns: true}
    accept:
      copy_gb_per_sec: {of_peak: 60%, or_of_healthy: 80%, peers: 10%, source: *unconfirmed}
      host_to_device_gb_per_sec: *link
      device_to_host_gb_per_sec: *link
  - {name: all-reduce, workload: collective, params: {<<: *sweep, op: all_reduce}, accept: *bandwidth}
  - {name: all-gather, workload: collective, params: {<<: *sweep, op: all_gather}, accept: *bandwidth}
  - {name: all-to-all, workload: collective, params: {<<: *sweep, op: all_to_all}, accept: *bandwidth}
  - {name: parity-ddp, workload: parity, params: {route: ddp, model: gpt-135m, batch_size: 1, seq_len: 256}}
  - {name: parity-fsdp, workload: parity, params: {route: fsdp, model: gpt-135m, batch_size: 1, seq_len: 256}}
  - name: burn
    workload: burn
    params: {size: 8192, dtype: bf16, duration: 30m}
    retest_duration: 10m
    accept:
      tflops: *flops
      final_tflops: *flops
      droop_pct: {max: 10, source: *unconfirmed}
  - name: ddp
    workload: train
    params: {<<: *encoder, strategy: ddp, duration: 2m}
    accept: &training
      mfu_pct: {of_peak: 25%, or_of_healthy: 75%, peers: 10%, source: *unconfirmed}
  - {name: fsdp, workload: train, params: {<<: *encoder, strategy: fsdp, duration: 3m}, accept: *training}
  # As near to torchtitan's published run as GPUs of 80 GB allow, and not compiled, since a node may have no compiler.
  - name: llama
    workload: train
    params:
      model: llama-8b
      only_if_it_fits: true
      strategy: fsdp
      dtype: bf16
      cast_weights: true
      batch_size: 1
      seq_len: 8192
      activation_checkpointing: true
      recompute_every: 2
      grad_clip: 1
      learning_rate: 1.0e-5
      duration: 3m
    accept: *training
  - name: rails
    workload: collective
    scope: rail
    rounds: 16
    env: *nics
    params: {op: send_recv, sizes: [1KiB, 1GiB], duration: 4s}
    accept: *bandwidth
  - name: fabric
    workload: collective
    scope: pair
    rounds: 4
    env: *nics
    params: &all-reduce {<<: *sweep, op: all_reduce, duration: 15s}
    accept:
      busbw_gb_per_sec: {of_peak: 75%, or_of_healthy: 85%, peers: 10%, source: *unconfirmed}
  - name: rack-all-reduce
    workload: collective
    scope: group
    env: *nics
    params: *all-reduce
    accept: {busbw_gb_per_sec: *rack}
  - name: rack-all-to-all
    workload: collective
    scope: group
    env: *nics
    params: {<<: *all-reduce, op: all_to_all}
    accept: {busbw_gb_per_sec: *rack}
  - name: nvlink-domain
    workload: collective
    scope: group
    group: nvlink-domain
    params: *all-reduce
    accept: *bandwidth
  # These two have no peers, and their floors leave room for thousands of ranks.
  - name: cluster-all-reduce
    workload: collective
    scope: cluster
    params: *all-reduce
    accept:
      busbw_gb_per_sec: {of_peak: 40%, or_of_healthy: 50%, source: *unconfirmed}
  - name: cluster-hsdp
    workload: train
    scope: cluster
    params: {<<: *encoder, strategy: hsdp, duration: 3m}
    accept:
      mfu_pct: {of_peak: 20%, or_of_healthy: 60%, source: *unconfirmed}
