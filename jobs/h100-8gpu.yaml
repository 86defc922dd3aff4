# An example with absolute floors, for nodes of eight H100 SXM GPUs of 80 GB; see clusters/h100-8gpu.yaml.
# It needs no peers.
name: h100-8gpu
device: cuda
jobs:
  - name: gemm
    workload: matmul
    scope: device
    params: {size: 8192, dtype: bf16, duration: 30s}
    accept:
      tflops: {of_peak: 60%, peers: 10%, source: "huggingface/gpu-fryer sustains 730 TFLOP/s, 74% of the peak"}
  - name: memory
    workload: memory
    params: {size: 2GiB}
    accept:
      copy_gb_per_sec: {min: 2286, peers: 10%, source: "90% of the 2,540 GB/s in NVIDIA DCGM's diag-skus"}
  - name: nvlink
    workload: collective
    scope: node
    params: {op: all_reduce, sizes: [1KiB, 256MiB, 16GiB]}
    accept:
      # The floor belongs to this size, and implies NVLS; without it a healthy node gives about 367.
      busbw_gb_per_sec: {min: 460, peers: 10%, source: "Azure/azurehpc-health-checks, all-reduce at 16 GB"}
  - name: ddp
    workload: train
    scope: node
    params: {strategy: ddp, model: gpt-135m, dtype: bf16, batch_size: 16, seq_len: 1024, warmup_steps: 5, steps: 50}
    accept:
      tokens_per_sec: {min: 45000, peers: 10%, source: "training-acceptance's floor, for a model a tenth the size"}
  - name: fabric
    workload: collective
    scope: pair
    env:
      NCCL_MNNVL_ENABLE: 0  # Inside an NVLink domain, NCCL would otherwise leave the NICs idle.
      NCCL_ALGO: Ring  # Other algorithms can report more than the NICs carry (nccl-tests issue 196).
    params: {op: all_reduce, sizes: [1MiB, 8GiB]}
    accept:
      busbw_gb_per_sec: {min: 200, peers: 15%, source: "our choice: half of what eight 400 Gb/s NICs carry"}
