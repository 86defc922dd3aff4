# Hours of load, to bring out early failures, thermal limits and silent corruption.
# For GPUs of 40 GB or more. `resume` repeats at most five minutes of a burn, and all of any other trial.
# The floors are those of `acceptance`, whose comments give the reasons.
name: burn-in
device: cuda
x-unconfirmed: &unconfirmed "no real run has confirmed this floor"
x-flops: &flops {of_peak: 60%, or_of_healthy: 70%, peers: 10%, source: *unconfirmed}
x-link: &link {of_peak: 65%, or_of_healthy: 85%, peers: 10%, source: *unconfirmed}
x-nics: &nics
  NCCL_MNNVL_ENABLE: 0  # Inside an NVLink domain, NCCL would otherwise leave the NICs idle.
  NCCL_ALGO: Ring  # Other algorithms can report more than the NICs carry (nccl-tests issue 196).
x-burn: &burn
  workload: burn
  params: {size: 8192, dtype: bf16, duration: 2h}
  retest_duration: 20m
  accept:
    tflops: *flops
    final_tflops: *flops
    droop_pct: {max: 10, source: *unconfirmed}
# A low learning rate, since a loss that diverged by itself would read as corruption.
x-encoder: &encoder {model: encoder-1.5b, dtype: bf16, batch_size: 2, seq_len: 2048, learning_rate: 1.0e-5, grad_clip: 1}
x-train: &train
  workload: train
  params: {<<: *encoder, cast_weights: true, duration: 1h}
  retest_duration: 10m
  accept:
    mfu_pct: {of_peak: 25%, or_of_healthy: 75%, peers: 10%, source: *unconfirmed}
jobs:
  - {name: health, workload: health}
  - {name: burn-1, <<: *burn}
  - name: memory-hot
    workload: memory
    params: {size: 2GiB, share: 90%, duration: 10m, take_turns: true}
    accept:
      copy_gb_per_sec: {of_peak: 60%, or_of_healthy: 80%, peers: 10%, source: *unconfirmed}
      host_to_device_gb_per_sec: *link
      device_to_host_gb_per_sec: *link
  - {name: fingerprint, workload: fingerprint, params: {width: 4096, batch_size: 16, seq_len: 2048, duration: 20m}}
  - {name: train-1, <<: *train}
  # All of a node's GPUs go from idle to full load together, thirty times, which a weak power supply does not survive.
  - name: power-steps
    workload: burn
    scope: node
    params: {size: 8192, dtype: bf16, duration: 15m, check_every: 30s, idle: 33%}
    retest_duration: 5m
    accept: {tflops: *flops}
  - {name: health-midway, workload: health}
  - {name: burn-2, <<: *burn}
  - {name: train-2, <<: *train}
  # By all-reduce, since NCCL gives send_recv too few channels to fill a NIC (its src/graph/paths.cc).
  - name: rails
    workload: collective
    scope: rail
    env: *nics
    params: {op: all_reduce, sizes: [1GiB], duration: 30s}
    accept: {busbw_gb_per_sec: *link}
  - name: fabric
    workload: collective
    scope: pair
    env: *nics
    params: {op: all_reduce, sizes: [4GiB], duration: 30m}
    retest_duration: 5m
    accept:
      busbw_gb_per_sec: {of_peak: 70%, or_of_healthy: 80%, peers: 10%, source: *unconfirmed}
  - name: cluster-hsdp
    workload: train
    scope: cluster
    params: {<<: *encoder, strategy: hsdp, duration: 45m}
    accept:
      mfu_pct: {of_peak: 20%, or_of_healthy: 60%, source: *unconfirmed}
