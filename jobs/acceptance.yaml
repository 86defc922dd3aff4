# About an hour, for new or repaired nodes with GPUs of 40 GB or more.
# A metric whose only rule is `peers` needs three like nodes, or --baseline.
name: acceptance
device: cuda
x-flops: &flops
  # Healthy GPUs of one node differ by 5% or more, so `peers` allows 10%.
  tflops: {of_peak: 50%, peers: 10%, source: "stas00/ml-engineering: GPUs reach 51 to 87% of their peak"}
x-bandwidth: &bandwidth
  busbw_gb_per_sec: {peers: 15%, source: "xxrjun/nccl-tests-cluster: a healthy fleet's slowest are within 3%"}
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
  - {name: gemm-bf16, workload: matmul, repeats: 16, params: {size: 8192, dtype: bf16, duration: 10s}, accept: *flops}
  - name: gemm-fp8
    workload: matmul
    params: {size: 8192, dtype: fp8, duration: 30s}
    accept:
      tflops: {peers: 10%, source: "twice the 5% by which healthy GPUs differ"}
  - name: memory
    workload: memory
    params: {size: 2GiB, share: 90%, duration: 30s}
    accept:
      copy_gb_per_sec: {of_peak: 60%, peers: 10%, source: "NVIDIA DCGM's diag-skus: GPUs reach 65 to 82%"}
      host_to_device_gb_per_sec: &pcie {peers: 25%, source: "a PCIe link at half width loses 50%"}
      device_to_host_gb_per_sec: *pcie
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
      <<: *flops
      final_tflops: {peers: 10%, source: "twice the 5% by which healthy GPUs differ"}
  - name: ddp
    workload: train
    params: {<<: *encoder, strategy: ddp, duration: 5m}
    accept: &training
      # training-acceptance's 45,000 tokens/s is only 5% MFU on eight H100s. This floor is not yet measured on a GPU.
      mfu_pct: {min: 25, peers: 10%, source: "our choice: half of what the gemm job asks of a bare product"}
  - {name: fsdp, workload: train, params: {<<: *encoder, strategy: fsdp, duration: 5m}, accept: *training}
  - name: rails
    workload: collective
    scope: rail
    rounds: 16
    env: *nics
    params: {op: send_recv, sizes: [1KiB, 1GiB]}
    accept: *bandwidth
  - name: fabric
    workload: collective
    scope: pair
    rounds: 4
    env: *nics
    params: {<<: *sweep, op: all_reduce}
    accept: *bandwidth
  - name: rack-all-reduce
    workload: collective
    scope: group
    env: *nics
    params: {<<: *sweep, op: all_reduce}
    accept:
      busbw_gb_per_sec: {min: 1, peers: 15%, source: "our choice: what 10 Gb/s Ethernet carries"}
  - name: rack-all-to-all
    workload: collective
    scope: group
    env: *nics
    params: {<<: *sweep, op: all_to_all}
    accept:
      busbw_gb_per_sec: {min: 0.1, peers: 15%, source: "our choice: eight GPUs' share of 10 Gb/s Ethernet"}
  - name: nvlink-domain
    workload: collective
    scope: group
    group: nvlink-domain
    params: {<<: *sweep, op: all_reduce}
    accept:
      busbw_gb_per_sec:
        min: 300
        peers: 15%
        source: "NVIDIA/cluster-readiness-engine, validation-results.md: GB200 reaches 883 over NVLink, 191 over NICs"
  # These two have no peers. They must finish with right results; add a min once you know your fabric.
  - {name: cluster-all-reduce, workload: collective, scope: cluster, params: {<<: *sweep, op: all_reduce}}
  - {name: cluster-hsdp, workload: train, scope: cluster, params: {<<: *encoder, strategy: hsdp, duration: 5m}}
