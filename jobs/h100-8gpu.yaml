# An example with absolute floors, for nodes of eight H100 SXM GPUs of 80 GB; see clusters/h100-8gpu.yaml.
# It needs no peers. No real run of this tool has confirmed its floors.
name: h100-8gpu
device: cuda
jobs:
  - name: gemm
    workload: matmul
    scope: device
    params: {size: 8192, dtype: bf16, duration: 30s}
    accept:
      tflops: {of_peak: 60%, peers: 10%, source: "huggingface/gpu-fryer sustains 74%; unconfirmed"}
  - name: memory
    workload: memory
    params: {size: 2GiB, take_turns: true}
    accept:
      copy_gb_per_sec: {min: 2286, peers: 10%, source: "90% of the 2,540 GB/s in NVIDIA DCGM's diag-skus; unconfirmed"}
      host_to_device_gb_per_sec: &pcie {of_peak: 65%, peers: 10%, source: "healthy links reach 81%; unconfirmed"}
      device_to_host_gb_per_sec: *pcie
  - name: nvlink
    workload: collective
    scope: node
    params: {op: all_reduce, sizes: [1KiB, 256MiB, 16GiB]}
    accept:
      # The floor belongs to this size, and implies NVLS; without it a healthy node gives about 367.
      busbw_gb_per_sec: {min: 460, peers: 10%, source: "Azure/azurehpc-health-checks, all-reduce at 16 GB; unconfirmed"}
  - name: ddp
    workload: train
    scope: node
    params: {strategy: ddp, model: gpt-135m, dtype: bf16, batch_size: 16, seq_len: 1024, warmup_steps: 5, steps: 50}
    accept:
      tokens_per_sec: {min: 1400000, peers: 10%, source: "our choice: 13% MFU, as a small model is not compiled; unconfirmed"}
  - name: fabric
    workload: collective
    scope: pair
    env:
      NCCL_MNNVL_ENABLE: 0  # Inside an NVLink domain, NCCL would otherwise leave the NICs idle.
      NCCL_ALGO: Ring  # Other algorithms can report more than the NICs carry (nccl-tests issue 196).
    params: {op: all_reduce, sizes: [1MiB, 8GiB], duration: 15s}
    accept:
      busbw_gb_per_sec: {min: 280, peers: 10%, source: "70% of what eight 400 Gb/s NICs carry; unconfirmed"}
