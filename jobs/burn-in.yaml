# About eight hours of load, to bring out early failures, thermal limits and silent corruption.
# For GPUs of 40 GB or more. It comes in parts, so that `resume` repeats little.
name: burn-in
device: cuda
x-burn: &burn
  workload: burn
  params: {size: 8192, dtype: bf16, duration: 2h}
  retest_duration: 20m
  accept:
    tflops: {of_peak: 50%, peers: 10%, source: "stas00/ml-engineering: GPUs reach 51 to 87% of their peak"}
    final_tflops: {peers: 10%, source: "twice the 5% by which healthy GPUs differ"}
# A low learning rate, since a loss that diverged by itself would read as corruption.
x-encoder: &encoder {model: encoder-1.5b, dtype: bf16, batch_size: 2, seq_len: 2048, learning_rate: 1.0e-5, grad_clip: 1}
x-train: &train
  workload: train
  params: {<<: *encoder, cast_weights: true, duration: 1h}
  retest_duration: 10m
  accept:
    mfu_pct: {min: 25, peers: 10%, source: "our choice: half of what the burn job asks of a bare product"}
jobs:
  - {name: health, workload: health}
  - {name: burn-1, <<: *burn}
  - {name: memory-hot, workload: memory, params: {size: 2GiB, share: 90%, duration: 10m}}
  - {name: train-1, <<: *train}
  - {name: health-midway, workload: health}
  - {name: burn-2, <<: *burn}
  - {name: train-2, <<: *train}
  - name: fabric
    workload: collective
    scope: pair
    env:
      NCCL_MNNVL_ENABLE: 0  # Inside an NVLink domain, NCCL would otherwise leave the NICs idle.
      NCCL_ALGO: Ring  # Other algorithms can report more than the NICs carry (nccl-tests issue 196).
    params: {op: all_reduce, sizes: [4GiB], duration: 30m}
    retest_duration: 5m
    accept:
      busbw_gb_per_sec: {peers: 15%, source: "xxrjun/nccl-tests-cluster: a healthy fleet's slowest are within 3%"}
  - name: cluster-hsdp
    workload: train
    scope: cluster
    params: {<<: *encoder, strategy: hsdp, duration: 45m}
